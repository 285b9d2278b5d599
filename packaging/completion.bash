# Bash completion for weft. Commands and options come from the program's own help.

_weft() {
  local word=${COMP_WORDS[COMP_CWORD]} choices=
  case ${COMP_WORDS[COMP_CWORD - 1]} in
    --target) choices="cpu cuda sim" ;;
    --precision) choices="fp32 tf32 fp16 bf16" ;;
    --show) choices="candidates script ir source ptx assembly" ;;
    --reference) choices="onnxruntime weft" ;;
    --to) choices="int8 fp8 int4" ;;
    --ranges) choices="maximum percentile least-error" ;;
    --block) choices="16 32 64 128 256" ;;
    --format) choices="pb npy" ;;
    sample) choices=$("$1" sample | awk 'NR > 2 { print $1 }') ;;
    *)
      if ((COMP_CWORD == 1)); then
        choices=$("$1" --help | awk '/^  [a-z]/ { print $1 }')
      elif [[ $word == -* ]]; then
        choices=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null | awk '/^  -/ { print $1 }' | tr , ' ')
      fi
      ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _weft weft
