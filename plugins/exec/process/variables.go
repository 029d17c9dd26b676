package process

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"spindle/sdk/secrets"
)

// Variables is an immutable environment. It is scanned for secrets once, not for each command.
type Variables struct {
	values  map[string]string
	classes map[string]secrets.Class
}

// NewVariables takes ownership of values.
func NewVariables(values map[string]string) *Variables {
	return &Variables{values: values, classes: secrets.ClassifyVariables(values)}
}

// ParseEnviron converts NAME=VALUE pairs to a map.
func ParseEnviron(pairs []string) map[string]string {
	variables := make(map[string]string, len(pairs))
	for _, pair := range pairs {
		if name, value, ok := strings.Cut(pair, "="); ok && name != "" {
			variables[name] = value
		}
	}
	return variables
}

// The variables from which git reads settings.
const countName, keyPrefix, valuePrefix = "GIT_CONFIG_COUNT", "GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_"

// AddGitConfig appends a git setting to variables.
func AddGitConfig(variables map[string]string, key, value string) {
	count, _ := strconv.Atoi(variables[countName]) // 0 if it is unset
	variables[keyPrefix+strconv.Itoa(count)] = key
	variables[valuePrefix+strconv.Itoa(count)] = value
	variables[countName] = strconv.Itoa(count + 1)
}

// renumberGitConfig closes the gaps that a filter left in the GIT_CONFIG_KEY_n and
// GIT_CONFIG_VALUE_n pairs. Git fails if either is missing for an n below GIT_CONFIG_COUNT.
func renumberGitConfig(variables map[string]string) {
	count, err := strconv.Atoi(variables[countName])
	if err != nil {
		return
	}
	pairs := map[int][2]string{}
	for name, key := range variables {
		suffix, isKey := strings.CutPrefix(name, keyPrefix)
		if !isKey {
			continue
		}
		index, err := strconv.Atoi(suffix)
		value, hasValue := variables[valuePrefix+suffix]
		if err == nil && hasValue && 0 <= index && index < count {
			pairs[index] = [2]string{key, value}
		}
	}
	maps.DeleteFunc(variables, func(name, _ string) bool {
		return strings.HasPrefix(name, keyPrefix) || strings.HasPrefix(name, valuePrefix)
	})
	for newIndex, oldIndex := range slices.Sorted(maps.Keys(pairs)) {
		variables[keyPrefix+strconv.Itoa(newIndex)] = pairs[oldIndex][0]
		variables[valuePrefix+strconv.Itoa(newIndex)] = pairs[oldIndex][1]
	}
	variables[countName] = strconv.Itoa(len(pairs))
}
