package services_test

import (
	"math/rand/v2"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/services"
)

func TestMatchesHost_Patterns(t *testing.T) {
	hosts := []string{"example.test", "a.example.test", "b.a.example.test", "badexample.test", "example.test.other"}
	for pattern, expected := range map[string][5]bool{
		"Example.test.":   {true},
		"*.example.test":  {false, true, true},
		"**.example.test": {true, true, true},
		"*":               {true, true, true, true, true},
	} {
		normalized, err := services.NormalizeHostPattern(pattern)
		assert.NoError(t, err)
		for i, host := range hosts {
			assert.Equal(t, pattern+" matches "+host, services.MatchesHost([]string{normalized}, host), expected[i])
		}
	}
	for _, pattern := range []string{"", "*.", "a*.test", "a..test", "https://a.test", "a.test:443", "é.test", "fe80::1%lo", "a\x00b"} {
		_, err := services.NormalizeHostPattern(pattern)
		assert.Equal(t, pattern+" is rejected", err != nil, true)
	}
}

func TestProxyRules_IntersectionIsIncludedInBoth(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	newPatterns := func() (patterns []string) {
		for range random.IntN(3) {
			patterns = append(patterns, []string{"*", "a.test", "*.a.test", "b.test"}[random.IntN(4)])
		}
		return patterns
	}
	newRules := func() *services.ProxyRules {
		if random.IntN(5) == 0 {
			return nil
		}
		return &services.ProxyRules{
			Allow: newPatterns(), Deny: newPatterns(),
			AllowsLocalAddresses: random.IntN(2) == 0, IsLimited: random.IntN(2) == 0, DisablesSOCKS: random.IntN(2) == 0,
		}
	}
	for range 2000 {
		a, b := newRules(), newRules()
		intersection := a.Intersect(b)
		assert.Equal(t, "included in both", a.Includes(intersection) && b.Includes(intersection), true)
	}
}
