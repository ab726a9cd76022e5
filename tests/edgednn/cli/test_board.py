import re
import signal
import subprocess
import sys

from PIL import Image

from edgednn.deploy.deployment import deploy
from tests.support.board_scripts import echo_model


def test_a_user_starts_a_board_deploys_to_it_and_sees_its_answers(tmp_path):
    (tmp_path / "echo.kmodel").write_bytes(echo_model())
    Image.new("RGB", (8, 8), "red").save(tmp_path / "red.png")
    command = [sys.executable, "-m", "edgednn", "board", "--camera", tmp_path / "red.png", "--fault", "looping-boot"]

    def heed_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c) as board:
        try:
            deploy(tmp_path / "echo.kmodel", port=re.search(r" at (\S+)\. ", board.stdout.readline())[1])
        finally:
            board.send_signal(signal.SIGINT)
        shown = board.stdout.read()
    assert "\n255, 255, " in shown and shown.endswith("The board is off.\n")
    assert board.returncode == 0
