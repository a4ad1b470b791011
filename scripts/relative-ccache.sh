#!/usr/bin/env bash
# In depend mode ccache does not see the files that .incbin reads, and would keep an old runtime.
if [[ $* == *build_library/embedded.cpp* ]]; then exec "$@"; fi

# ccache leaves the path of a precompiled header's source absolute, so another folder would miss.
exec ccache "${@#"$PWD/"}"
