"""deploy: generate the script, try it in the simulator, show the plan, deliver, and verify."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from edgednn.deploy import folders, planning
from edgednn.deploy.planning import DeployStep, Plan
from edgednn.deploy.script.generation import Script
from edgednn.deploy.script.known_answer import VERDICT
from edgednn.errors import EdgeDNNError
from edgednn.inference.loading import amended
from edgednn.inference.resolving import resolve
from edgednn.options import Labels, Options, PathName, typed
from edgednn.targets.k210 import K210
from edgednn.targets.k210.footprint import board_and_firmware
from firmware_sim.board.profiles import MODEL_AREA

_DRY_RUN = "Nothing was written."
_SELF_TEST_OUTCOMES = {
    "identical": "The board's outputs are the simulator's, bit for bit. Please tell us; paste this:",
    "close": "The board's outputs are the simulator's, but for float rounding. Please tell us; paste this:",
    "different": "The board's outputs differ from the simulator's. Please report it; paste this:",
}


@dataclass(frozen=True)
class Deployment:
    model: Path
    board: str
    firmware: str
    # Where the model lies in flash. None on a card.
    address: int | None
    steps: tuple[DeployStep, ...]
    notes: tuple[str, ...]
    # From the script's run in the simulator.
    system_heap: str
    python_heap: str
    estimated_fps: float | None
    # Whether that was the firmware's own image, and then what it printed and core 0's instructions in a frame.
    emulated: bool = False
    rehearsal: tuple[str, ...] = ()
    frame_instructions: int | None = None
    # The rest is known only after delivery.
    outcome: str = _DRY_RUN
    # What is left for the user to do.
    next_steps: tuple[str, ...] = ()
    # From the board: the script's first answer, or the self-test's report.
    console: tuple[str, ...] = ()
    # "identical", "close" or "different".
    self_test: str | None = None


Announce = Callable[[Deployment], object]


def deploy(
    model: PathName | None = None,
    *,
    port: str | None = None,
    sd: PathName | None = None,
    kfpkg: PathName | None = None,
    board: str | None = None,
    firmware: PathName | None = None,
    address: int | None = None,
    screen: bool = True,
    labels: Labels = (),
    anchors: Sequence[float] = (),
    self_test: bool = False,
    dry_run: bool = False,
    announce: Announce = lambda plan: None,
) -> Deployment:
    """Put a manifest's kmodel, or anyone's, on a board at `port`, on the card at `sd`, or in the package `kfpkg`.

    `board` and `firmware` are by default those given to `convert`. If `firmware` is the path of an image, the script is
    rehearsed in that. `announce` gets the plan before anything is written.
    """
    if sum(destination is not None for destination in (port, sd, kfpkg)) != 1:
        raise EdgeDNNError("Give one of port, sd and kfpkg.")
    if sd is not None and address is not None:
        raise EdgeDNNError("A model on the card has no address. Leave out --address, or use --port or --kfpkg.")
    options, address = Options.of(locals()), typed(int | None, address, "address")
    found = resolve(model, K210.name)
    (file,) = found.files
    loaded, device = amended(found.load(file), options), file.on_its_device(options)
    profile, chosen = board_and_firmware(device.board, device.firmware)
    shown = profile.screen if screen and not self_test else None
    script = Script(loaded, file.path, file.data, profile, chosen, shown, self_test)
    if address is not None:
        planning.check_address(address, len(script.data))
    if port is not None:
        return _to_board(script, port, address, dry_run, announce)

    usual_address = None if sd is not None else MODEL_AREA.start
    plan = planning.plan(script, planning.payload_for(script, on_card=sd is not None), address or usual_address)
    changes = folders.for_card(plan, Path(sd)) if sd is not None else folders.for_package(plan, Path(kfpkg or ""))
    announce(planned := _described(script, plan, changes.steps, changes.notes))
    if dry_run:
        return planned
    changes.apply()
    report = ["The self-test prints its report on the serial console, at 115200 baud."] if self_test else []
    return replace(planned, outcome="Written and verified.", next_steps=(*changes.next_steps, *report))


def _to_board(script: Script, port: str, address: int | None, dry_run: bool, announce: Announce) -> Deployment:
    from edgednn.deploy import upload
    from edgednn.deploy.link.connection import Connection
    from edgednn.deploy.link.repl import BoardError, LinkLost

    with closing(Connection(port, script.board)) as board:
        try:
            board.take_over()
            script = replace(script, firmware=upload.measured_firmware(board, script.firmware))
            payload = planning.payload_for(script, on_card=False)
            address, occupied = upload.find_place(board, payload.data, address)
            plan = planning.plan(script, payload, address)
            changes = upload.prepare(board, plan, occupied, script.path.parent, script.self_test)
            announce(planned := _described(script, plan, changes.steps, changes.notes))
            if dry_run:
                board.hand_back()
                return planned
            console = tuple(changes.run_self_test() if script.self_test else changes.install())
        except LinkLost as error:
            raise EdgeDNNError(f"{error} The firmware is untouched, and deploy can simply be run again.") from error
        except BoardError as error:
            raise EdgeDNNError(f"The board at {port} refused a command: {error}. Reset it, and try again.") from error
        except EdgeDNNError:
            board.hand_back()
            raise
    if not script.self_test:
        return replace(planned, outcome="Written and verified. The board is running, and says:", console=console)
    verdict = next((name for name in _SELF_TEST_OUTCOMES if VERDICT + name in console), "different")
    return replace(planned, outcome=_SELF_TEST_OUTCOMES[verdict], console=console, self_test=verdict)


def _described(script: Script, plan: Plan, steps: Sequence[DeployStep], notes: Sequence[str]) -> Deployment:
    notes = [*plan.payload.notes, *notes]
    if (function := (spec := script.model.input).script_placeholder) and not script.self_test:
        notes.append(f"The model takes {spec.noun}. The script gives it zeros until you fill in its {function}().")
    if script.model.may_need_anchors and not script.self_test:
        notes.append("The output is a grid, and is printed as numbers. For a YOLOv2 detector, give its --anchors.")
    run = plan.rehearsal
    return Deployment(
        script.path,
        plan.board.title,
        script.firmware.name,
        plan.address,
        steps=tuple(steps),
        notes=tuple(notes),
        system_heap=str(run.system_heap),
        python_heap=str(run.python_heap),
        estimated_fps=run.estimated_fps,
        emulated=script.firmware.image is not None,
        rehearsal=tuple(run.console.splitlines()) if script.firmware.image else (),
        frame_instructions=run.frame_instructions[-1] if run.frame_instructions else None,
    )
