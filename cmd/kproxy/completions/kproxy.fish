# fish completion for kproxy. The binary supplies the candidates.
function __kproxy_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -l prefix ''
    if string match -q -- '-*=*' "$current"
        set -l parts (string split -m 1 -- = $current)
        set -a words $parts[1]
        set prefix $parts[1]=
        set current $parts[2]
    end
    set -l program (string replace -r '^~/' $HOME/ -- $words[1])
    set -l answer ($program __complete $words[2..] "$current" 2>/dev/null)
    if test "$answer" = :files
        set answer (__fish_complete_path "$current")
    end
    string join \n -- $prefix$answer
end

complete -c kproxy -f -a '(__kproxy_complete)'
