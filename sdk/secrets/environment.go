package secrets

import (
	"path"
	"slices"
	"strings"
)

// Class is the confidentiality of an environment variable.
type Class int

const (
	// Public variables contain no secret.
	Public Class = iota

	// NetworkCredential is the address of a proxy or a package index with a credential, without which downloads fail.
	NetworkCredential

	// Secret variables have a name that indicates a secret, or a value that contains a secret.
	Secret
)

const (
	gitKeyPrefix   = "GIT_CONFIG_KEY_"
	gitValuePrefix = "GIT_CONFIG_VALUE_"
)

// networkAddressPatterns match the upper-case names of proxy and package index addresses.
var networkAddressPatterns = []string{
	"*_PROXY", "GOPROXY", "GOSUMDB", "PIP_*INDEX_URL", "PIP_FIND_LINKS", "UV_*INDEX", "UV_*INDEX_URL",
	"NPM_CONFIG_*REGISTRY", "YARN_*REGISTRY*", "COREPACK_NPM_REGISTRY", "BUN_CONFIG_REGISTRY",
	"CARGO_REGISTRIES_*_INDEX", "RUSTUP_DIST_SERVER", "CONDA_CHANNEL*",
}

// ClassifyVariables returns the class of each variable of environment that is not [Public].
func ClassifyVariables(environment map[string]string) map[string]Class {
	classes := map[string]Class{}
	for name, value := range environment {
		index, isGitKey := strings.CutPrefix(name, gitKeyPrefix)
		switch {
		case isGitKey:
			if isSecretGitConfig(value, environment[gitValuePrefix+index]) {
				classes[name] = Secret
				classes[gitValuePrefix+index] = Secret
			}
		case isSecretVariableName(name):
			classes[name] = Secret
		case name == "PATH" || name == "HOME" || name == "LS_COLORS" || !containsSecret(name, value):
		case isNetworkAddress(name):
			classes[name] = NetworkCredential
		default:
			classes[name] = Secret
		}
	}
	return classes
}

func containsSecret(name, value string) bool {
	if name == "GIT_CONFIG_PARAMETERS" && strings.Contains(strings.ToLower(value), "extraheader") {
		return true
	}
	return len(FindInValue(value)) > 0
}

func isNetworkAddress(name string) bool {
	return slices.ContainsFunc(networkAddressPatterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, strings.ToUpper(name)) // the patterns are well-formed
		return matched
	})
}

func isSecretGitConfig(key, value string) bool {
	_, option, _ := strings.CutLast(strings.ToLower(key), ".")
	if option == "extraheader" || option == "smtppass" {
		return true
	}
	isKeyReference := option == "signingkey" || option == "sslkey" // the value is a key's id or path, not the key
	return endsWithSecretWord(option) && !isKeyReference || len(FindInValue(key)) > 0 || len(FindInValue(value)) > 0
}
