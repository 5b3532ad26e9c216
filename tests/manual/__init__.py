"""Runs the commands of the README, the docs and `--help` as they are written.

A new page needs no test of its own. Put its commands in `sh` blocks: they run in order, in an empty folder.

- A name that a command reads, such as `my-model`, is a file that an earlier command wrote, or is in `stand_ins.py`.
- Two commands cannot write the same output, unless it is called `OUT` or the second has `--overwrite`.
- A command that is meant to fail ends with `# exits N`.
- A `text` block must be part of what the `sh` block before it printed, apart from measured errors.
- A command that cannot run offline in a moment needs a row in `elsewhere.py`.
"""
