from lrpilot.cli.main import main

main(prog_name="lrpilot")
