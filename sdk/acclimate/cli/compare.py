"""`acclimate bench compare`"""

from enum import Enum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from acclimate.cli.arguments import BundlePath
from acclimate.cli.progress import progress
from acclimate.errors import InputError

_QUICK_DOMAINS = ("gaussian_noise", "snow")
_QUICK_METHODS = ("frozen", "eta", "acclimate")

TestSet = Annotated[
    Path, typer.Argument(help="Class folders, or ImageNet-C, CIFAR-C, ImageNet-R or DomainNet.")
]


class Protocol(str, Enum):
    continual = "continual"
    ptta = "ptta"
    recurring = "recurring"
    video = "video"


def compare(
    bundle: BundlePath,
    data: TestSet,
    results: Annotated[Path, typer.Option(help="Keeps caches and each finished method.")],
    protocol: Protocol = Protocol.continual,
    method: Annotated[
        list[str] | None, typer.Option(help="Repeatable. Default: the rivals.")
    ] = None,
    domain: Annotated[list[str] | None, typer.Option(help="Repeatable. Default: all.")] = None,
    severity: Annotated[int, typer.Option(min=1, max=5)] = 5,
    frames: Annotated[int, typer.Option(help="The most for each domain.", min=2)] = 1500,
    visits: Annotated[int, typer.Option(help="For the recurring protocol.", min=1, max=100)] = 20,
    tuning: Annotated[
        bool, typer.Option("--tuning", help="Use the photos that are set aside for tuning.")
    ] = False,
    quick: Annotated[
        bool, typer.Option("--quick", help="A preset for tuning: two corruptions, three methods.")
    ] = False,
    reference: Annotated[Path | None, typer.Option(help="Clean images, for us and PeTTA.")] = None,
    teacher: Annotated[str | None, typer.Option(help="Default: ViT-B.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    mcm_capacity: Annotated[int, typer.Option(help="Of a host's cluster.", min=2)] = 64,
    mcm_clusters: Annotated[int, typer.Option(help="The paper's K_max.", min=1)] = 5,
    mcm_tau: Annotated[float, typer.Option(help="The distance that opens one.", min=0)] = 0.3,
    mcm_uniform: Annotated[
        bool, typer.Option("--mcm-uniform", help="Retrieve from all clusters, not the nearest.")
    ] = False,
) -> None:
    """Accuracy and cost beside the published methods, on the same streams."""
    import numpy as np

    from acclimate.bench.baselines.hosts.pools import Mcm
    from acclimate.bench.compare import datasets, methods, protocols, report, runner
    from acclimate.cloud.compute import keep_freed_memory
    from acclimate.cloud.teachers import load_teacher
    from acclimate.formats.bundle import Bundle
    from acclimate.formats.folders import list_images, read_sample

    rivals = methods.CONTINUAL if protocol is Protocol.continual else methods.PRACTICAL
    names = method or (_QUICK_METHODS if quick else rivals)
    if unknown := set(names) - methods.METHODS.keys():
        raise InputError(f"{min(unknown)} is no method: choose from {', '.join(methods.METHODS)}")
    if reference is None and any(name.startswith("petta") for name in names):
        raise InputError("PeTTA needs clean images: give --reference, or choose with --method")
    keep_freed_memory()
    model, rng = Bundle.load(bundle), np.random.default_rng(seed)
    chosen = tuple(domain or (_QUICK_DOMAINS if quick else ()))
    wanted = datasets.Selection(chosen, severity, frames, tuning or quick)
    domains = datasets.read(data, model.header, wanted, results / "frames")
    if protocol is Protocol.continual:
        segments = protocols.continual(domains, rng)
    elif protocol is Protocol.video:
        segments = protocols.video(domains, rng)
    else:
        count = visits if protocol is Protocol.recurring else 1
        segments = protocols.practical(domains, len(model.header.classes), rng, count)
    tau = mcm_tau if mcm_clusters > 1 else np.inf
    mcm = Mcm(mcm_capacity, mcm_clusters, tau, "uniform" if mcm_uniform else "relevance")
    home = read_sample(list_images(reference), model.header.recipe, 1024) if reference else None
    load = partial(load_teacher, model, teacher)
    kit = methods.Kit(model, load, results / "features", seed, home, mcm)
    settings = {
        "model": model.header.model_name,
        "model_id": model.header.model_id,
        "precision": model.header.precision,
        "data": str(data.resolve()),
        "protocol": protocol.value,
        "severity": severity,
        "tuning": wanted.tuning,
        "frames": sum(len(segment.rows) for segment in segments),
        "teacher": teacher,
        "reference": str(reference.resolve()) if reference else None,
        "seed": seed,
        "mcm": mcm,
    }
    folder, done = results / f"{protocol.value}-{runner.fingerprint(segments, settings)}", []
    for name in dict.fromkeys(names):
        done.append(runner.run(name, kit, segments, folder, progress))
        table = report.write(done, settings, folder)
    typer.echo(f"{table}\n\n{settings['frames']:,} frames. The JSON and the plot are in {folder}")


def descriptors(
    bundle: BundlePath,
    data: TestSet,
    results: Annotated[Path, typer.Option(help="Keeps the corrupted images.")],
) -> None:
    """How well our descriptor, and the MCM paper's, tell the corruptions apart."""
    from acclimate.bench.compare import datasets
    from acclimate.bench.compare.descriptors import WINDOWS, measure
    from acclimate.formats.bundle import Bundle

    model = Bundle.load(bundle)
    domains = datasets.read(data, model.header, datasets.Selection(), results / "frames")
    for name, shares in measure(model, domains).items():
        cells = (f"{share:.0%} from {count}" for share, count in zip(shares, WINDOWS, strict=True))
        typer.echo(f"{name:28}{', '.join(cells)} frames")
