import pytest

from firmware_sim.emulator.transcript import Transcript


@pytest.mark.parametrize("chunk", [1, 7, 1000])
@pytest.mark.parametrize("prompt", [b">", b"[MaixPy]: soft reboot"])
def test_binary_output_and_colours_do_not_end_or_litter_a_run(chunk, prompt):
    printed = b"\x04jpeg\x04>\r\n\x1b[0;31mred\x1b[0m\r\n"
    output = printed + b"\x04MemoryError: \r\n\x04" + prompt
    transcript = Transcript("main.py", lambda text: None)

    for start in range(0, len(output), chunk):
        transcript.hear(output[start : start + chunk])

    assert (transcript.text, transcript.traceback) == ("\x04jpeg\x04>\nred\n", "MemoryError: \n")
