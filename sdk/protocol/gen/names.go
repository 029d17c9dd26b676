package main

import (
	"regexp"
	"strings"
)

var (
	wordPattern = regexp.MustCompile(`[A-Z]+[a-z0-9]*|[a-z0-9]+`)
	initialisms = map[string]string{"Id": "ID", "Ids": "IDs", "Url": "URL", "Uri": "URI", "Api": "API", "Http": "HTTP", "Json": "JSON"}
)

// toPascalCase converts a wire name to an exported Go name.
func toPascalCase(wireName string) string {
	if wireName == strings.ToUpper(wireName) {
		wireName = strings.ToLower(wireName)
	}
	words := wordPattern.FindAllString(wireName, -1)
	for i, word := range words {
		words[i] = strings.ToUpper(word[:1]) + word[1:]
		if initialism, ok := initialisms[words[i]]; ok {
			words[i] = initialism
		}
	}
	return strings.Join(words, "")
}
