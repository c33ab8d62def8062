# SPDX-License-Identifier: GPL-2.0-or-later
# shellcheck shell=bash
#
# Bash completion for virtio-perf. Commands, options and the kinds of their
# values all come from --help.

# Offers the lines of stdin that start with $1. Anyone can name a VM, so there
# is no "compgen -W", which would expand the names.
_virtio_perf_offer() {
    local line

    while IFS= read -r line; do
        printf -v line %q "$line"
        if [[ $line == "$1"* ]]; then
            COMPREPLY+=("$line")
        fi
    done
}

# Completes $3 as a value that the help of program $1 calls $2.
_virtio_perf_value() {
    case $2 in
    *GUEST*)
        _virtio_perf_offer "$3" < <("$1" list --json 2>/dev/null |
            sed -n 's/^    "name" : "\([^\\]*\)",$/\1/p')
        ;;
    *DOMAIN*)
        _virtio_perf_offer "$3" < <(virsh --readonly list --all --name 2>/dev/null | grep .)
        ;;
    *DIR*)
        compopt -o dirnames 2>/dev/null
        ;;
    *FILE* | *PATH*)
        compopt -o default 2>/dev/null
        ;;
    esac
}

_virtio_perf() {
    local program=${1/#\~\//$HOME/} current=$2 previous=$3
    local typed="${COMP_WORDS[*]:1:COMP_CWORD-1} " name command='' help kind
    local -a next_words=()

    COMPREPLY=()
    typed=${typed# }
    while read -r name; do
        if [[ $typed == "$name "* ]]; then
            command=$name
        elif [[ $name == "$typed"* ]]; then
            name=${name#"$typed"}
            next_words+=("${name%% *}")
        fi
    done < <("$program" --help | LC_ALL=C sed -nE 's/^  (([a-z][a-z-]* )+).*/\1/p')

    if [[ -z $command ]]; then
        [[ -z $typed && $current == -* ]] && next_words=(--help --version)
        _virtio_perf_offer "$current" < <(printf '%s\n' "${next_words[@]}" | sort -u | grep .)
        return
    fi

    # shellcheck disable=SC2086  # A command may be two words.
    help=$("$program" $command --help)
    # Bash splits --option=value into three words.
    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}
    [[ $current == = ]] && current=
    if [[ $previous =~ ^--?[[:alnum:]-]+$ &&
          $help =~ \ \ (-.,\ )?$previous(,\ --[a-z-]+)?=([^ ]+) ]]; then
        kind=${BASH_REMATCH[3]}
    elif [[ $current == -* ]]; then
        _virtio_perf_offer "$current" < <(sed -nE 's/^  (-., )?(--[a-z0-9-]+).*/\2/p' <<<"$help")
        return
    else
        kind=$(sed -n '2s/.*\[OPTION[^]]*\]//p' <<<"$help")
    fi
    _virtio_perf_value "$program" "$kind" "$current"
}

complete -F _virtio_perf virtio-perf
