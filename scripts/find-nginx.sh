#!/usr/bin/env bash
# Prints the path of an nginx for the tests. If the system has none, the distribution's is unpacked
# in build/, since installing it would start a web server on port 80.
set -euo pipefail
folder=$(cd "$(dirname "$0")/.." && pwd)/build/nginx

PATH=$PATH:/usr/sbin:$folder/usr/sbin command -v nginx && exit
mkdir -p "$folder"
cd "$folder"
apt-get download -qq nginx >&2
dpkg-deb --extract nginx_*.deb .
rm nginx_*.deb
echo "$folder/usr/sbin/nginx"
