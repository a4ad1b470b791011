#!/usr/bin/env bash
# ccache leaves the path of a precompiled header's source absolute, so another folder would miss.
exec ccache "${@#"$PWD/"}"
