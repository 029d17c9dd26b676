package process

import (
	"math/rand/v2"
	"strconv"
	"testing"

	"spindle/internal/assert"
)

func TestEnvPolicy_GitConfigProperty(t *testing.T) {
	publicPairs := [][2]string{{"core.abbrev", "12"}, {"user.signingKey", "ABCDEF12"}, {"credential.helper", ""}, {"safe.directory", "*"}}
	secretPairs := [][2]string{
		{"http.extraHeader", "X-Custom: value"}, {"http.https://host/.extraheader", "AUTHORIZATION: basic abc"}, {"github.token", "abc"},
		{"url.https://me:hunter2@host/.insteadOf", "https://host/"}, {"credential.helper", "!echo password=hunter2"},
	}
	random := rand.New(rand.NewPCG(14, 4))
	for range 500 {
		inherited, expected := map[string]string{}, map[string]string{}
		addPair := func(variables map[string]string, pair [2]string) {
			index := strconv.Itoa(len(variables) / 2)
			variables["GIT_CONFIG_KEY_"+index] = pair[0]
			variables["GIT_CONFIG_VALUE_"+index] = pair[1]
		}
		for range random.IntN(14) {
			if random.IntN(2) == 0 {
				addPair(inherited, secretPairs[random.IntN(len(secretPairs))])
				continue
			}
			pair := publicPairs[random.IntN(len(publicPairs))]
			addPair(inherited, pair)
			addPair(expected, pair)
		}
		inherited["GIT_CONFIG_COUNT"] = strconv.Itoa(len(inherited) / 2)
		expected["GIT_CONFIG_COUNT"] = strconv.Itoa(len(expected) / 2)
		actual, _ := EnvPolicy{}.Apply(NewVariables(inherited), nil, random.IntN(2) == 0)
		assert.Equal(t, "environment", actual, expected)
	}
}
