package rules_test

import (
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/turn/rules"
)

func TestEvaluate_OptionsBetweenPatternWords(t *testing.T) {
	t.Parallel()
	set := loadRules(t, createRulesHome(t, `
prefix_rule(["git"])
prefix_rule(["git", "tag"], "forbidden")
prefix_rule(["gh", "pr", "merge"], "prompt")
prefix_rule(["cargo", "publish"], "forbidden")
`))
	for expected, scripts := range map[rules.Decision][]string{
		rules.Forbidden: {"git tag", "git -C . tag; git tag"},
		rules.Prompt: {
			"git -C . tag", "git --no-pager tag", "git --git-dir=.git -c a=b tag v1", "sudo /usr/bin/git -C tag tag", "git -C $DIR tag",
			"git -p $VERB", "gh -R a/b pr --repo a/b merge", "cargo +nightly publish",
		},
		rules.Allow:   {"git -C . commit -m tag", "git log -n 1 tag", "git --git-dir=.git log tag"},
		rules.NoMatch: {"gh -R a/b pr view merge", "gh -R a/b merge", "echo -n tag"},
	} {
		for _, script := range scripts {
			assert.Equal(t, script, set.Evaluate(script).Decision, expected)
		}
	}
}

func TestLoadRestrictions_GrantsNothing(t *testing.T) {
	t.Parallel()
	set := loadRules(t, createRulesHome(t, `prefix_rule(["make"])`))
	assert.NoError(t, set.LoadRestrictions([]string{createRulesHome(t, `
prefix_rule(["sh"])
prefix_rule(["whoami"], "forbidden")
host_executable("make", ["/work/make"])
`)}))
	for script, expected := range map[string]rules.Decision{
		"make": rules.Allow, "sh x": rules.NoMatch, "/work/make": rules.NoMatch, "whoami": rules.Forbidden,
	} {
		assert.Equal(t, script, set.Evaluate(script).Decision, expected)
	}
}
