"""Teachers: larger models that turn uploaded frames into scores over the student's classes."""

from acclimate.cloud.teachers.base import Teacher
from acclimate.cloud.teachers.choice import Reference, choose_teacher, load_teacher
from acclimate.cloud.teachers.classifier import ClassifierTeacher

__all__ = ["ClassifierTeacher", "Reference", "Teacher", "choose_teacher", "load_teacher"]
