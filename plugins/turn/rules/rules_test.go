package rules_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/turn/rules"
	"spindle/sdk/protocol"
)

const exampleRules = `
prefix_rule(pattern=["git", ["status", "log"]], match=["git log -1", ["git", "status"]], not_match=["git push"])
prefix_rule(pattern=["git", "push"], decision="prompt", justification="pushes are public")
prefix_rule(pattern=["whoami"], decision="forbidden", justification="use id")
for name in ["ls", "wc", "make"]:
    prefix_rule([name])
host_executable(name="make", paths=["/opt/bin/make"])
network_rule(host="example.com", protocol="https", decision="allow")
`

func createRulesHome(t *testing.T, source string) string {
	t.Helper()
	dir := t.TempDir()
	assert.NoError(t, os.Mkdir(filepath.Join(dir, "rules"), 0o700))
	assert.NoError(t, os.WriteFile(filepath.Join(dir, "rules", "default.rules"), []byte(source), 0o600))
	return dir
}

func loadRules(t *testing.T, dirs ...string) *rules.Set {
	t.Helper()
	set, err := rules.Load(dirs)
	assert.NoError(t, err)
	return set
}

func TestEvaluate_Decisions(t *testing.T) {
	t.Parallel()
	set := loadRules(t, "", t.TempDir(), createRulesHome(t, "\uFEFF"+strings.ReplaceAll(exampleRules, "\n", "\r\n")))
	for expected, scripts := range map[rules.Decision][]string{
		rules.Allow: {
			"git status", "git log --format='%h $x' | wc -l", "ls && git status; ls", `"git" st\atus`, "/usr/bin/git status",
			"ls 2>&1", "ls >/dev/null", "/opt/bin/make", "ls # whoami", "git log HEAD~2",
		},
		rules.NoMatch: {
			"", "git", "git diff", "ls; touch x", "ls > x", "ls >> x", "ls < x", "ls >&x", "ls {fd}>/dev/null", "ls $HOME", "ls *",
			"ls ~", "ls {a,b}",
			"ls $(touch x)", "ls <(touch x)", "PATH=. ls", "PATH=.; ls", "./ls", "/tmp/ls", "/usr/bin/../../tmp/ls", "/usr/bin/make",
			"ls &", "ls() { touch x; }; ls", "cd /tmp && ls", "sudo ls", "env LD_PRELOAD=x ls", "(ls)", "ls\x00x",
			"echo whoami", "grep whoami f", "command -v whoami", "sudo grep whoami f", "cat <<'E'\n$(whoami)\nE", `"$DIR/tool" x`,
			"[ -f x ]", "git diff $X", "git add *.go",
		},
		rules.Prompt: {
			"git push", "git status && git push origin", "ls 'unclosed", "ls \"$\\\n(whoami)\"", "git $VERB", "x=whoami; $x", "who*mi",
			"echo push | xargs git", "whoami; echo 'unclosed",
			`$'\x77hoami'`, `eval "$x"`, "{whoami,}", "w[a-z]oami", "git {push,origin}",
			strings.Repeat("$(", 100_000) + "whoami", strings.Repeat("sudo ", 100) + "whoami", strings.Repeat("eval ", 5000) + "whoami",
		},
		rules.Forbidden: {
			"ls #\\\nwhoami", "ls && ls #\\\nwhoami", "echo $(ls #\\\nwhoami)",
			"whoami", "git push; whoami", "ls\r#; whoami", "ls \\\r\nwhoami", "echo $(whoami)", "echo `whoami`",
			`echo "a $(echo $(whoami))"`, "x=$(whoami)", "export x=$(whoami)",
			"cat <(whoami)", "echo ${x:-$(whoami)}", "cat <<E\n$(whoami)\nE", "if true; then whoami; fi", "f() { whoami; }", "time whoami",
			"/usr/bin/whoami", "./whoami", `"$DIR/whoami"`, `w\ho"am"i`, "who\\\nami", "A=1 whoami",
			"bash -c whoami", `sh -ec 'zsh -o errexit -lc "ls; whoami"'`, `bash -c "echo $x; whoami"`, "bash -c -- whoami",
			"su root -c whoami",
			"bash <<'E'\nwhoami\nE", "sh <<< whoami", "echo whoami | sh", "cat <<E | sudo bash\nwhoami\nE", "eval 'ls; whoami'",
			"trap whoami EXIT",
			"env -i -u X A=b whoami", "env - whoami", "env -S 'A=1 whoami'", "sudo -Eu root -- whoami",
			"sudo --user root env nice -n 5 whoami",
			"timeout -s KILL 5 whoami", "nohup whoami &", "exec whoami", "command whoami", "ls | xargs -n 1 whoami",
			`find . -exec ls {} \; -exec whoami {} +`, "flock f -c whoami", "watch -n 1 whoami",
		},
	} {
		for _, script := range scripts {
			assert.Equal(t, fmt.Sprintf("decision for %.80q", script), set.Evaluate(script).Decision, expected)
		}
	}
	for script, expected := range map[string]string{"git push": "pushes are public", "echo $(whoami)": "use id"} {
		assert.Contains(t, set.Evaluate(script).Reason, expected)
	}
}

func TestEvaluate_NestedForbiddenCommand(t *testing.T) {
	t.Parallel()
	set, random := loadRules(t, createRulesHome(t, exampleRules)), rand.New(rand.NewPCG(1, 2))
	quotingTemplates := []string{"bash -lc %s", "sudo -u x sh -c %s", "eval %s", "env A=1 timeout 1 bash -c %s", "echo %s | sh"}
	inlineTemplates := []string{"echo $( %s )", "ls && { %s; }", "( %s ) | wc", `x="$( %s )"`, "while true; do %s; done"}
	for range 300 {
		script := "whoami"
		for range random.IntN(5) {
			if i := random.IntN(10); i < 5 {
				script = fmt.Sprintf(quotingTemplates[i], rules.QuoteCommand([]string{script}))
			} else {
				script = fmt.Sprintf(inlineTemplates[i-5], script)
			}
		}
		assert.Equal(t, script, set.Evaluate(script).Decision, rules.Forbidden)
	}
}

// The parser can differ from a shell, so a real shell runs each script that the rules do not restrict.
func TestEvaluate_AgreesWithShell(t *testing.T) {
	t.Parallel()
	set, random := loadRules(t, createRulesHome(t, `prefix_rule(["ok"]); prefix_rule(["bad"], "forbidden")`)), rand.New(rand.NewPCG(7, 8))
	tokens := []string{
		"ok", "bad", "bad", " ", " ", "\n", "\n", "\r", "\\", "\\\n", "#", " #", ";",
		"'", `"`, "`", "$", "$(", ")", "&&", "<<ok", "{", "}", "=", "\t", "!",
	}
	program := "ok() { :; }; bad() { echo \"$script\" >&3; }\n"
	var unrestricted []string
	for len(unrestricted) < 1000 {
		script := "ok"
		for range 3 + random.IntN(7) {
			script += tokens[random.IntN(len(tokens))]
		}
		if strings.Contains(script, "bad") && set.Evaluate(script).Decision < rules.Prompt {
			program += fmt.Sprintf("(script=%d; eval %s) 3>&1 >/dev/null 2>&1 </dev/null\n", len(unrestricted),
				rules.QuoteCommand([]string{script}))
			unrestricted = append(unrestricted, script)
		}
	}
	shell := exec.Command("sh")
	shell.Stdin, shell.Env = strings.NewReader(program+"script=end; bad 3>&1\n"), []string{"PATH=" + t.TempDir()}
	output, err := shell.Output()
	executedIndexes, finished := strings.CutSuffix(string(output), "end\n")
	if err != nil || !finished {
		t.Fatalf("shell output is %q, error is %v", output, err)
	}
	for index := range strings.FieldsSeq(executedIndexes) {
		i, _ := strconv.Atoi(index)
		t.Errorf("%q runs the forbidden command, but its evaluation is %+v", unrestricted[i], set.Evaluate(unrestricted[i]))
	}
}

func TestEvaluate_Dangerous(t *testing.T) {
	t.Parallel()
	var emptySet *rules.Set
	for script, expected := range map[string]bool{
		"rm -rf x": true, "rm x -f": true, "/bin/rm --force x": true, "sudo rm -fr /": true, "echo $(rm -rf x)": true,
		"ls | xargs rm -f": true,
		"rm -rf x; (":      true, "dd if=x of=/dev/sda": true, "mkfs.ext4 x": true,
		"rm x": false, "rm -- -f": false, "echo rm -rf x": false, "git rm -f x": false, "dd if=x of=/dev/null": false,
	} {
		assert.Equal(t, script, emptySet.Evaluate(script).Dangerous, expected)
	}
}

func TestEvaluate_ProposedPrefix(t *testing.T) {
	t.Parallel()
	set := loadRules(t, createRulesHome(t, exampleRules))
	for script, expected := range map[string][]string{
		"touch 'a b'": {"touch", "a b"}, "ls && touch x": {"touch", "x"},
		"touch x > y": nil, "touch $x": nil, "touch x; touch y": nil, "git push": nil, "ls": nil,
	} {
		assert.Equal(t, script, set.Evaluate(script).Prefix, expected)
	}
}

func TestLoad_ErrorNamesFileAndLine(t *testing.T) {
	t.Parallel()
	for line, expected := range map[string]string{
		`prefix_rule(pattern=["a"]]`:                     "got ']'",
		`prefix_rul(pattern=["a"])`:                      "undefined",
		`prefix_rule(pattern=[])`:                        "must not be empty",
		`prefix_rule(pattern=["a", 1])`:                  "not 1",
		`prefix_rule(pattern=["a"], decision="deny")`:    `not "deny"`,
		`prefix_rule(pattern=["a"], match=["b"])`:        "does not match",
		`prefix_rule(pattern=["a"], not_match=["a b"])`:  "not_match",
		`host_executable(name="a", paths=["bin/a"])`:     "absolute",
		`[x for x in range(1000000000) if x < 0] or "a"`: "too many steps",
	} {
		_, err := rules.Load([]string{createRulesHome(t, "# first\n"+line+"\n")})
		assert.Contains(t, fmt.Sprint(err), "default.rules:2:", expected)
	}
}

func TestAppendAllowRule_ConcurrentAndDeduplicated(t *testing.T) {
	t.Parallel()
	dir := createRulesHome(t, `prefix_rule(["ls"]) # no trailing newline`)
	prefixes := [][]string{{"touch", "x"}, {"touch", "x"}, {"echo", "\"])\nprefix_rule([\"rm\"]) #"}, {"cat", `é\`}}
	var writers sync.WaitGroup
	for _, prefix := range prefixes {
		writers.Go(func() {
			if err := rules.AppendAllowRule(dir, prefix); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	set := loadRules(t, dir)
	for _, prefix := range append(prefixes, []string{"ls"}) {
		script := rules.QuoteCommand(prefix)
		assert.Equal(t, script, set.Evaluate(script).Decision, rules.Allow)
	}
	text, err := os.ReadFile(filepath.Join(dir, "rules", "default.rules"))
	assert.NoError(t, err)
	assert.Equal(t, "rule count", strings.Count(string(text), "\n"), 4)
	if err := rules.AppendAllowRule(dir, nil); err == nil {
		t.Error("an empty prefix was accepted")
	}
}

func TestQuoteCommand_ShellRoundTrip(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "command", rules.QuoteCommand([]string{"/bin/bash", "-lc", "echo hi"}), "/bin/bash -lc 'echo hi'")
	random, alphabet := rand.New(rand.NewPCG(3, 4)), []rune("a é'\"\\$`!*~#=;\n")
	argv := make([]string, 500)
	for i := range argv {
		for range random.IntN(6) {
			argv[i] += string(alphabet[random.IntN(len(alphabet))])
		}
	}
	output, err := exec.Command("sh", "-c", `printf '%s|' `+rules.QuoteCommand(argv)).Output()
	assert.NoError(t, err)
	assert.Equal(t, "arguments", string(output), strings.Join(argv, "|")+"|")
}

func TestParseActions(t *testing.T) {
	t.Parallel()
	for script, expected := range map[string]string{
		"cat a.txt":                        `[{"type":"read","command":"cat a.txt","name":"a.txt","path":"/w/a.txt"}]`,
		"cd d && sed -n '1,9p' e/f | head": `[{"type":"read","command":"cd d && sed -n '1,9p' e/f | head","name":"f","path":"/w/d/e/f"}]`,
		"rg --files | sort; ls -l d": `[{"type":"listFiles","command":"rg --files","path":null},` +
			`{"type":"listFiles","command":"ls -l d","path":"d"}]`,
		"rg -n -g '*.go' todo src": `[{"type":"search","command":"rg -n -g '*.go' todo src","path":"src","query":"todo"}]`,
		"find . -name x":           `[{"type":"search","command":"find . -name x","path":".","query":"x"}]`,
	} {
		assert.Equal(t, script, string(protocol.MustMarshal(rules.ParseActions(script, "/w"))), expected)
	}
	for _, script := range []string{
		"", "echo x", "cat a > b", "cat a; rm a", "sed -n 1p -i a", "find . -delete", "ls $(rm a)", "ls | sort -o a", "cat '",
	} {
		actual := rules.ParseActions(script, "/w")
		assert.Equal(t, script, actual, []protocol.CommandAction{&protocol.CommandActionUnknown{Command: script}})
	}
}

func TestExtractPatch(t *testing.T) {
	t.Parallel()
	const patch = "*** Begin Patch\n+$HOME `x` \\n\r\n*** End Patch\n"
	for script, workdir := range map[string]string{
		"apply_patch <<'EOF'\n" + patch + "EOF\n":       "",
		"cd 'a b' && apply_patch <<E\n" + patch + "E":   "a b",
		"apply_patch <<-\"E\"\n\t" + patch + "\tE\n\n ": "",
	} {
		actual, dir, ok := rules.ExtractPatch(script)
		assert.Equal(t, script, []any{actual, dir, ok}, []any{patch, workdir, true})
	}
	for _, firstLine := range []string{
		"cat <<'E'", "apply_patch <<'E' && ls", "ls; apply_patch <<'E'", "cd $X && apply_patch <<'E'", "cd x || apply_patch <<'E'",
		"apply_patch <<'E' >f",
	} {
		if _, _, ok := rules.ExtractPatch(firstLine + "\n" + patch + "E\n"); ok {
			t.Errorf("%q was parsed as a patch", firstLine)
		}
	}
}
