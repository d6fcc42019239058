"""Trains a ResNet-18 on a folder with one subfolder of images per class.

python examples/train_student.py photos/ student.pt
"""

import sys

import timm
import torch
from timm.data import ImageDataset, create_transform


def main(folder: str, out: str, epochs: int = 3) -> None:
    torch.manual_seed(0)
    transform = create_transform(224, is_training=True, scale=(0.5, 1), interpolation="bilinear")
    images = ImageDataset(folder, transform=transform)
    batches = torch.utils.data.DataLoader(images, 16, shuffle=True, drop_last=True)
    classes = len(images.reader.class_to_idx)
    model = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=classes)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model.to(device, memory_format=torch.channels_last)
    head = list(model.get_classifier().parameters())
    body = [p for name, p in model.named_parameters() if not name.startswith("fc.")]
    optimiser = torch.optim.AdamW([{"params": head}, {"params": body}])
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, [3e-3, 1e-4], epochs * len(batches))
    for epoch in range(epochs):
        right = 0
        for batch, labels in batches:
            logits = model(batch.to(device)).cpu()
            torch.nn.functional.cross_entropy(logits, labels).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
            right += int((logits.argmax(1) == labels).sum())
        print(f"Epoch {epoch + 1}: {right / (16 * len(batches)):.0%} of training images right")
    torch.save(model.state_dict(), out)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
