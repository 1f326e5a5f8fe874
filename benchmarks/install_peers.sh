#!/bin/sh
# Install the libraries that the benchmarks compare against, leaving the project's environment as it is.
#
#   benchmarks/install_peers.sh [FOLDER]      (default: .venv-peers)
#
# PYTHON names the project's interpreter (default: .venv/bin/python).
# FFCV is built from source; on Debian it needs: g++ pkg-config libopencv-dev libturbojpeg0-dev
set -u

target=${1:-.venv-peers}
python=${PYTHON:-.venv/bin/python}
site_packages='import sysconfig; print(sysconfig.get_path("purelib"))'
failed=""

"$python" -m venv "$target/tf" && "$python" -m venv "$target/torch" || exit 1

# The PyTorch peers see the project's packages, so that everyone runs on the same torch.
"$python" -c "$site_packages" >"$("$target/torch/bin/python" -c "$site_packages")/project.pth" || exit 1

install() {
    environment=$1
    shift
    "$target/$environment/bin/python" -m pip install --quiet "$@" || failed="$failed $1"
}

install torch lightning
install torch fastai
install torch cleanlab
install torch ffcv opencv-python-headless setuptools
install tf tensorflow keras

if [ -n "$failed" ]; then
    echo "Could not install:$failed. The benchmarks will show them as missing." >&2
    exit 1
fi
