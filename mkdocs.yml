site_name: hwsim
theme:
  name: readthedocs
  highlightjs: false
exclude_docs: |
  *.py
  *.toml
  __pycache__/
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - Start here: [installation.md, first-kernel.md, supported.md]
  - Run your code: [gpu-code.md, cuda-programs.md, cublas.md, session.md, sanitizer.md, kernels.md, checks.md, engines.md]
  - Find a mistake: [findings.md, debugging.md, troubleshooting.md, oracle.md, fuzzing.md, compiler-fuzzing.md, tricks.md, tileir.md]
  - Learn: [tutorial.md, pictures.md]
  - Trust it: [evidence.md, limits.md, conformance.md]
  - The model:
      - matmul.md
      - arithmetic.md
      - conversions.md
      - instructions.md
      - registers.md
      - warpgroup.md
      - asynchrony.md
      - blackwell.md
      - fragmented-array.md
      - amd.md
      - amx.md
      - amx-programs.md
  - Reference: [glossary.md, notes.md, api.md, cli.md, opcodes.md, evidence-table.md, benchmarks.md]
  - contributing.md
