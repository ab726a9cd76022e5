"""edgednn demo"""

from importlib import resources
from pathlib import Path

import click

from edgednn.cli import options
from edgednn.cli.convert import print_build, print_next_step
from edgednn.cli.output import json_option, print_json, quoted, say, warn
from edgednn.cli.run import print_results

_SHADES = " .:+#@"


@click.command("demo")
@options.output_dir_option("edgednn-demo")
@json_option
def command(output_dir: Path, as_json: bool) -> None:
    """Convert the bundled digit classifier and run it on an image."""
    from edgednn.files import write_keeping
    from edgednn.inference.loading import load
    from edgednn.inference.results import run
    from edgednn.pipeline.conversion import convert

    source, image = output_dir / "digits.h5", output_dir / "digit.png"
    bundled = {path: (resources.files("edgednn_demo") / path.name).read_bytes() for path in (source, image)}
    for note in write_keeping(bundled):
        warn(note)
    build = convert(source, output_dir=output_dir)
    model = load(build)
    (result,) = run(image, model)
    if as_json:
        print_json({"manifest": build.manifest_path, "files": build.files, "label": result.label})
        return
    say(f"$ edgednn convert {quoted(source)} -o {quoted(output_dir)}", bold=True)
    print_build(build)
    say(f"\n$ edgednn run {quoted(image)} -m {quoted(build.manifest_path)}", bold=True)
    for row in result.sample[::2, :, 0].tolist():
        say("".join(_SHADES[pixel * len(_SHADES) // 256] for pixel in row).rstrip())
    print_results(model, [result], in_detail=True)
    print_next_step(build)
