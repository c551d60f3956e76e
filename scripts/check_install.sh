#!/bin/sh
# Installs optape into fresh environments, from a wheel and from git, and runs the main job from
# outside the checkout. Neither environment has PyTorch; the recorded program's has.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp "$root/examples/planted_bug.py" .

for source in "$root"/dist/optape-*.whl "git+file://$root"; do
  python3 -m venv --clear environment
  environment/bin/pip install --quiet "$source"
  for optape in environment/bin/optape "environment/bin/python -m optape"; do
    $optape run --overwrite -- "$root/.venv/bin/python" planted_bug.py >output.txt || [ $? -eq 1 ]
    grep -q " 1 fail, 0 suspect, 0 unchecked" output.txt
    grep -q "blocks.1.down" optape_out/index.html
  done
  environment/bin/python -c "
import numpy, optape
x = numpy.eye(3)
assert optape.judge('matmul', [x, x], x).ok and len(optape.open('optape_out')) > 100"
  echo "works when installed from $source"
done
