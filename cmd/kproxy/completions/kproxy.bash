# bash completion for kproxy. The binary supplies the candidates.
_kproxy() {
	local word words=()
	# bash makes three words of --flag=value.
	for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
		[[ $word == = ]] || words+=("$word")
	done
	COMPREPLY=()
	while IFS=$'\t' read -r word _; do
		if [[ $word == :files ]]; then
			compopt -o default
		else
			COMPREPLY+=("$word")
		fi
	done < <("${1/#\~\//$HOME/}" __complete "${words[@]}" "$2" 2>/dev/null)
}
complete -F _kproxy kproxy
