#compdef kproxy
# zsh completion for kproxy. The binary supplies the candidates.
_kproxy() {
	local -a before=("${(@Q)words[2,CURRENT-1]}") answer
	compset -P 1 '-*=' && before+=("${IPREFIX%=}")
	answer=(${(f)"$(${~words[1]} __complete "${before[@]}" "$PREFIX" 2>/dev/null)"})
	if [[ $answer[1] == :files ]]; then
		_files
	else
		answer=("${(@)${(@)answer%$'\t'}/$'\t'/:}")
		_describe kproxy answer
	fi
}

if [[ $funcstack[1] == _kproxy ]]; then # loaded from $fpath, not sourced
	_kproxy "$@"
else
	compdef _kproxy kproxy
fi
