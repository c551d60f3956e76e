#!/bin/sh
# Installs the release build into build/bundle, with the libraries that another machine may lack.
set -eu

rm -rf build/bundle
cmake --install build/release --prefix build/bundle --component optape --strip >/dev/null
mkdir build/bundle/lib
ldd build/bundle/optape/liboptape.so |
  awk '$2 == "=>" && $1 !~ /^lib(c|m|z|stdc\+\+|gcc_s)\.so/ { print $3 }' |
  xargs -I{} cp -L {} build/bundle/lib
