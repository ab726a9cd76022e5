from edgednn.cli import main

main(prog_name="edgednn")
