#!/bin/sh
# Install the libraries that the benchmarks compare against, leaving the project's environment as it is.
#
#   benchmarks/install_peers.sh [FOLDER [PEER...]]      (default: .venv-peers, and every peer)
#
# A PEER is the first package of an `install` line below.
# PYTHON names the project's interpreter (default: .venv/bin/python).
# FFCV is built from source; on Debian it needs: g++ pkg-config libopencv-dev libturbojpeg0-dev
# SPDL decodes with the libraries of the system's FFmpeg; on Debian it needs: ffmpeg
# The shards jobs need rclone on the PATH, and webdataset needs curl.
set -u

target=${1:-.venv-peers}
[ $# -gt 0 ] && shift
wanted=$*
python=${PYTHON:-.venv/bin/python}
site_packages='import sysconfig; print(sysconfig.get_path("purelib"))'
known=""
failed=""

"$python" -m venv "$target/tf" && "$python" -m venv "$target/torch" || exit 1

# The PyTorch peers see the project's packages, so that everyone runs on the same torch.
"$python" -c "$site_packages" >"$("$target/torch/bin/python" -c "$site_packages")/project.pth" || exit 1

# A peer that wants another torch fails to install, rather than race on one of its own.
pins=$target/torch/constraints.txt
"$python" -m pip list --format=freeze | grep -E '^torch(vision)?==' >"$pins"

install() {
    environment=$1
    shift
    case " ${wanted:-$1} " in *" $1 "*) ;; *) return ;; esac
    known="$known $1"
    "$target/$environment/bin/python" -m pip install --quiet --constraint "$pins" "$@" || failed="$failed $1"
}

install torch lightning
install torch fastai
install torch cleanlab
install torch ffcv opencv-python-headless setuptools
install torch nvidia-dali-cuda130
install torch spdl
install torch turboloader
install torch webdataset boto3
install torch litdata
install torch numba # for --baseline: the released version compiles with it
install tf tensorflow keras

for peer in $wanted; do
    case "$known " in *" $peer "*) ;; *) failed="$failed $peer" ;; esac
done

if [ -n "$failed" ]; then
    echo "Could not install:$failed. The benchmarks will show them as missing." >&2
    exit 1
fi
