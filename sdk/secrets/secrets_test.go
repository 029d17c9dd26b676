package secrets

import (
	"testing"

	"spindle/internal/assert"
)

func TestRedactor_SecretsFromConfigAndEnvironment(t *testing.T) {
	config := []byte(`{"model":"visible","model_providers":{"a":{"env_key":"GATEWAY","experimental_bearer_token":"bearer-1",
		"base_url":"https://me:in-the-url@example.com/?api_key=in-the-query","env_http_headers":{"X":"HEADER"}}},
		"mcp_servers":{"c":{"args":["visible","--api-key","after-flag","--token=in-flag","Authorization: Bearer header-2"]},
		"b":{"env":{"DSN":"bearer-1-longer","DEBUG":"1"},"http_headers":{"A":"Bearer header-1"}}}}`)
	secretNames := Variables(config)
	assert.Equal(t, "variables", secretNames, []string{"GATEWAY", "HEADER"})
	environ := []string{"GATEWAY=by-name", "my_token=by-word", "HOME=visible"}
	redactor := Redactor(append(Values(config), InEnvironment(environ, secretNames)...))
	for _, secret := range []string{
		"bearer-1", "bearer-1-longer", "in-the-url", "in-the-query", "header-1", "by-name", "by-word", "after-flag", "in-flag", "header-2",
	} {
		assert.Equal(t, secret, redactor.Replace("visible 1 GATEWAY "+secret), "visible 1 GATEWAY "+Mask)
	}
}
