# Finds the programs that tests run. Sourced from the root of the checkout.

tools=$PWD/.tools

# rows FILE: a table without its comments and blank lines.
rows() {
  awk 'NF && $1 !~ /^#/' "$1"
}

# with_tools COMMAND...: runs it with the checkout's own programs ahead of the system's.
with_tools() {
  # Debian keeps PostgreSQL's server off PATH.
  PATH=$tools/bin:$PATH$(printf ':%s' /usr/lib/postgresql/*/bin) "$@"
}

# have PROGRAM VERSION: whether it is there, in that version or a later one.
have() {
  local found ask=--version errors=/dev/null
  case $1 in
    zig | cosign | weed) ask=version ;;
    nginx) ask=-v errors=/dev/stdout ;;
  esac
  with_tools command -v "$1" >/dev/null || return
  found=$(with_tools "$1" $ask 2>$errors </dev/null | sed 's/[0-9]*GB//' | grep -Eo '[0-9]+(\.[0-9]+)*' | sed -n 1p)
  [ -n "$found" ] && printf '%s\n' "$2" "$found" | sort -c -t. -k1,1n -k2,2n -k3,3n 2>/dev/null
}
