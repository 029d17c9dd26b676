package feedback

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"spindle/internal/fileio"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/secrets"
	"spindle/sdk/services"
)

// redactor masks the secrets that Spindle knows, and text that matches a secret pattern.
type redactor struct {
	knownSecrets      *strings.Replacer
	patterns          []secretPattern
	assignmentPattern *regexp.Regexp
}

type secretPattern struct {
	expression  *regexp.Regexp
	replacement string
}

func newRedactor(ctx context.Context, p *sdk.Plugin, scope services.ConfigScope) redactor {
	values := listKnownSecrets(ctx, p, scope)
	for _, value := range values {
		quoted, _ := jsontext.AppendQuote(nil, value) // the form that appears in a JSON log
		values = append(values, string(quoted[1:len(quoted)-1]))
	}
	r := redactor{
		knownSecrets: secrets.Redactor(values),
		assignmentPattern: regexp.MustCompile(`^(\\?["']?[ \t]*[:=][ \t]*)` +
			`("(?:[^"\\\n]|\\.)+"|\\".+?\\"|'[^'\n]+'|(?:Bearer |Basic )?[^\s"'\\,;&{\[]{6,})`),
	}
	for _, pattern := range secrets.GetTokenPatterns() {
		r.patterns = append(r.patterns, secretPattern{pattern, secrets.Mask})
	}
	r.patterns = append(r.patterns,
		secretPattern{regexp.MustCompile(`Bearer [\w.~+/=-]{12,}`), "Bearer " + secrets.Mask},
		secretPattern{regexp.MustCompile(`://[^\s/@"']+@`), "://" + secrets.Mask + "@"},
	)
	return r
}

func listKnownSecrets(ctx context.Context, p *sdk.Plugin, scope services.ConfigScope) (values []string) {
	var variables []string
	documents := []protocol.Raw{p.Env().Settings}
	for _, path := range secrets.Files(p.Env().Home) {
		stored, _ := fileio.ReadText(path) // an unreadable file cannot be attached either
		documents = append(documents, stored)
	}
	config, err := sdk.Invoke(ctx, p, services.ConfigResolve, scope)
	for _, layer := range config.Layers {
		documents = append(documents, layer.Config)
	}
	if err != nil {
		// The keys of an invalid config are unknown, so treat every value as a secret.
		text, _ := fileio.ReadText(filepath.Join(p.Env().Home, "config.toml"))
		valuePattern := regexp.MustCompile(`"[^"\n]*|'[^'\n]*|=[ \t]*[^\s"']+`)
		for _, match := range valuePattern.FindAllString(string(text)+strings.Join(p.Env().ConfigFlags, "\n"), -1) {
			values = append(values, strings.TrimSpace(match[1:]))
		}
		variables = values
	}
	for _, document := range documents {
		values = append(values, secrets.Values(document)...)
		variables = append(variables[:len(variables):len(variables)], secrets.Variables(document)...)
	}
	return append(values, secrets.InEnvironment(os.Environ(), variables)...)
}

func (r redactor) redactAttachment(file attachment) ([]byte, error) {
	if file.value != nil {
		return r.redactJSON(file.value)
	}
	// Decode UTF-16 first, because the patterns match only UTF-8.
	content, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), file.content)
	return []byte(r.redactText(string(content))), err
}

func (r redactor) redactText(text string) string {
	text = r.knownSecrets.Replace(text)
	for _, secret := range r.patterns {
		if secret.expression.MatchString(text) { // ReplaceAll copies the text even without a match
			text = secret.expression.ReplaceAllLiteralString(text, secret.replacement)
		}
	}
	return r.redactAssignments(text)
}

// redactAssignments masks the value in `api_key=value`, `"token": "value"` and the like.
func (r redactor) redactAssignments(text string) string {
	const maxValueBytes = 16 << 10
	var masked strings.Builder
	copiedOffset := 0
	for offset := 0; offset < len(text); {
		start := offset
		for offset < len(text) && isNameByte(text[offset]) {
			offset++
		}
		if offset == start {
			offset++
			continue
		}
		if !strings.ContainsAny(text[offset:min(len(text), offset+3)], ":=") || !isSecretAssignment(text[start:offset], text[offset:]) {
			continue
		}
		if match := r.assignmentPattern.FindStringSubmatchIndex(text[offset:min(len(text), offset+maxValueBytes)]); match != nil {
			value := text[offset+match[4] : offset+match[5]]
			quote := value[:len(value)-len(strings.TrimLeft(value, `\"'`))]
			masked.WriteString(text[copiedOffset:offset+match[4]] + quote + secrets.Mask + quote)
			offset += match[5]
			copiedOffset = offset
		}
	}
	return masked.String() + text[copiedOffset:]
}

// isSecretAssignment reports whether name, followed by rest, assigns a secret.
func isSecretAssignment(name, rest string) bool {
	switch name {
	case "PASS": // test runners print "PASS: name"
		return strings.HasPrefix(rest, "=")
	case "PWD": // a password in an ODBC connection string, a directory in a shell
		return strings.HasPrefix(rest, "=") && !strings.HasPrefix(strings.TrimLeft(rest, `="'\`), "/")
	}
	return secrets.IsName(name)
}

func isNameByte(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '_' || c == '-'
}

// redactJSON encodes value and redacts each string separately, so that the result is valid JSON.
func (r redactor) redactJSON(value any) ([]byte, error) {
	raw, err := protocol.Marshal(value)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	decoder := jsontext.NewDecoder(bytes.NewReader(raw), protocol.Lenient)
	encoder := jsontext.NewEncoder(&out, protocol.Lenient, jsontext.Multiline(true))
	for isSecretValue := false; ; {
		token, err := decoder.ReadToken()
		if errors.Is(err, io.EOF) {
			return out.Bytes(), nil
		} else if err != nil {
			return nil, err
		}
		kind, length := decoder.StackIndex(decoder.StackDepth())
		isName := token.Kind() == '"' && kind == '{' && length%2 == 1
		if token.Kind() == '"' && isSecretValue {
			token = jsontext.String(secrets.Mask)
		} else if token.Kind() == '"' {
			token = jsontext.String(r.redactText(token.String()))
		}
		isSecretValue = isName && secrets.IsName(token.String())
		if err := encoder.WriteToken(token); err != nil {
			return nil, err
		}
	}
}
