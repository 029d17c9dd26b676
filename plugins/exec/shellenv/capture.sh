# Sources the startup files of sh, bash or zsh ($2), and prints the environment to file descriptor 9
# after each stage. Every section ends with a record that starts with the marker ($1).
__spindle_marker=$1 __spindle_shell=$2
set --

__spindle_print_env() {
	{ /usr/bin/env -0 && printf '%s env\0' "$__spindle_marker"; } >&9
}

# Prints NAME=DEFINITION for the functions and aliases, except those that replace a builtin.
# An alias that replaces a program, such as rm='rm -i', is meant for interactive use only.
__spindle_print_definitions() {
	case $__spindle_shell in
	bash) eval '
		__spindle_builtins=" $(compgen -b -k) "
		for __spindle_name in $(compgen -A function -X "__spindle_*"); do
			[[ $__spindle_builtins == *[[:space:]]"$__spindle_name"[[:space:]]* ]] && continue
			printf "%s=" "$__spindle_name"; declare -f -- "$__spindle_name"; printf "\0"
		done
		for __spindle_name in "${!BASH_ALIASES[@]}"; do
			[[ $__spindle_builtins == *[[:space:]]"$__spindle_name"[[:space:]]* ]] || type -P -- "$__spindle_name" >/dev/null ||
				printf "%s=function %s { %s \"\$@\"\n}\0" "$__spindle_name" "$__spindle_name" "${BASH_ALIASES[$__spindle_name]}"
		done' ;;
	zsh) eval '
		for __spindle_name in ${(k)functions:#__spindle_*}; do
			(( $+builtins[$__spindle_name] )) || [[ $functions[$__spindle_name] == *"builtin autoload -X"* ]] ||
				printf "%s=function %s {\n%s\n}\0" "$__spindle_name" "$__spindle_name" "$functions[$__spindle_name]"
		done
		for __spindle_name in ${(k)aliases}; do
			(( $+builtins[$__spindle_name] || $+commands[$__spindle_name] )) ||
				printf "%s=function %s { %s \"\$@\"\n}\0" "$__spindle_name" "$__spindle_name" "$aliases[$__spindle_name]"
		done' ;;
	esac
}

__spindle_finish() {
	trap - EXIT
	set +eu
	unset HISTFILE IFS
	__spindle_print_env
	__spindle_print_definitions >&9
	printf '%s definitions\0%s end\0' "$__spindle_marker" "$__spindle_marker" >&9
}

# A startup file may call `exit`, or replace the shell with `exec tmux`. In a subshell, exec keeps its meaning.
trap __spindle_finish EXIT
if [ "$__spindle_shell" = sh ]; then
	alias exec=:
else
	eval 'exec() { if [ "${BASH_SUBSHELL:-${ZSH_SUBSHELL:-0}}" != 0 ]; then builtin exec "$@"; fi; }'
fi

# The files are sourced outside any function, where `declare -x` would create a local variable.
case $__spindle_shell in
zsh)
	setopt rcs
	[ -r "${ZDOTDIR:-$HOME}/.zshenv" ] && . "${ZDOTDIR:-$HOME}/.zshenv"
	for __spindle_stage in zprofile zshrc zlogin; do
		__spindle_print_env
		for __spindle_file in "/etc/$__spindle_stage" "/etc/zsh/$__spindle_stage" "${ZDOTDIR:-$HOME}/.$__spindle_stage"; do
			[ -r "$__spindle_file" ] && . "$__spindle_file"
		done
	done
	;;
bash)
	[ -r /etc/profile ] && . /etc/profile
	if [ -r ~/.bash_profile ]; then
		. ~/.bash_profile
	elif [ -r ~/.bash_login ]; then
		. ~/.bash_login
	elif [ -r ~/.profile ]; then
		. ~/.profile
	fi
	__spindle_print_env
	[ -r "${BASH_ENV-}" ] && . "$BASH_ENV"
	[ -r ~/.bashrc ] && . ~/.bashrc
	;;
sh)
	# `command` keeps an error in the file from aborting this script.
	[ -r /etc/profile ] && command . /etc/profile
	[ -r ~/.profile ] && command . ~/.profile
	__spindle_print_env
	[ -r "${ENV-}" ] && command . "$ENV"
	;;
esac
__spindle_finish
