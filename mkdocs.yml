site_name: hwsim
theme:
  name: readthedocs
  highlightjs: false
exclude_docs: |
  *.py
  __pycache__/
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - tutorial.md
  - troubleshooting.md
  - How to: [gpu-code.md, cuda-programs.md, oracle.md, fuzzing.md, kernels.md, checks.md, conformance.md, pictures.md]
  - The model:
      - matmul.md
      - arithmetic.md
      - instructions.md
      - warpgroup.md
      - asynchrony.md
      - registers.md
      - fragmented-array.md
      - conversions.md
      - tricks.md
      - amd.md
      - amx.md
      - tileir.md
  - Reference: [api.md, cli.md, opcodes.md, notes.md, evidence.md, evidence-table.md, limits.md, benchmarks.md]
  - contributing.md
