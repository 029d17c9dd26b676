package secrets

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"spindle/internal/assert"
)

func TestClassifyVariables_Examples(t *testing.T) {
	for expected, pairs := range map[Class][]string{
		Secret: {
			"MYSQL_PWD=x", "DB_PASS=x", "GITHUB_PAT=x", "NPM_CONFIG__AUTH=x", "GPG_PASSPHRASE=x", "PASSWORD=x", "SSHPASS=x",
			"dbPass=x", "DOCKER_AUTH_CONFIG={}", "SLACK_WEBHOOK_URL=x", "BW_SESSION=x", "REDIS_URL=redis://:hunter2@cache",
			"DB=postgres://u:a/b#c@d@host/db", "CONNECTION=Server=db;User Id=sa;Password=hunter2;", "ODBC=UID=sa;PWD=hunter2",
			"DSN=host=db password=hunter2", "DSN=u:p@tcp(db:3306)/x", "JAVA_OPTS=-Xmx1g -Dhttp.proxyPassword=hunter2",
			`SETTINGS={"password":"hunter2"}`, "BLOB=https://host/x?sv=1&sig=hunter2",
			"SENTRY_DSN=https://0123456789abcdef0123@host/1", "HEADER=Authorization: Bearer hunter2",
			"GH=ghp_" + strings.Repeat("a", 36), "GIT_CONFIG_PARAMETERS='http.extraheader'='X: y'",
		},
		NetworkCredential: {
			"https_proxy=http://u:p@proxy:3128", "GOPROXY=https://a,https://u:p@b,direct",
			"PIP_EXTRA_INDEX_URL=https://u:p@index/simple", "npm_config_registry=https://u:p@index/",
			"CARGO_REGISTRIES_WORK_INDEX=sparse+https://u:p@index/",
		},
		Public: {
			"PWD=/work", "OLDPWD=/", "SSH_AUTH_SOCK=/tmp/a", "GIT_ASKPASS=/bin/ask", "GIT_AUTHOR_EMAIL=a@example.com",
			"GOPATH=/go", "GOAUTH=netrc", "XAUTHORITY=/x", "TOKENIZERS_PARALLELISM=false", "PIP_KEYRING_PROVIDER=import",
			"CARGO_REGISTRY_CREDENTIAL_PROVIDER=cargo:token", "npm_config_auth_type=web",
			"DATABASE_URL=postgres://app@localhost/app", "REMOTE=ssh://git@host:22/repo", "R=http://host:4873/@scope",
			"GIT_SSH_COMMAND=ssh -o StrictHostKeyChecking=accept-new -o PasswordAuthentication=no",
			"PYTHONPATH=/opt/key:/opt/token", "HTTPS_PROXY=http://proxy:3128", "GOFLAGS=-mod=mod", "OPTS=--ssl-key=/etc/key.pem",
		},
	} {
		for _, pair := range pairs {
			name, value, _ := strings.Cut(pair, "=")
			assert.Equal(t, pair, ClassifyVariables(map[string]string{name: value})[name], expected)
		}
	}
}

func TestFindInValue_Property(t *testing.T) {
	random := rand.New(rand.NewPCG(14, 3))
	generateText := func(alphabet string) string {
		text := make([]byte, 8+random.IntN(20))
		for i := range text {
			text[i] = alphabet[random.IntN(len(alphabet))]
		}
		return string(text)
	}
	formats := []string{
		"postgres://app:%s@db:5432/app", "redis://:%s@cache", "https://a,https://me:%s@b/x",
		"jdbc:mysql://db/x?user=a&password=%s&ssl=1", "Server=db;Password=%s;Timeout=3", "host=db password='%s'",
		`{"client_secret": "%s"}`, "-Dhttps.proxyPassword=%s -Xmx1g", "app:%s@tcp(db)/x",
	}
	for range 2000 {
		secret := "s" + generateText("abcXYZ0189-_.+*!#/=")
		value := fmt.Sprintf(formats[random.IntN(len(formats))], secret)
		if !slices.Contains(FindInValue(value), secret) {
			t.Fatalf("FindInValue(%q) = %q, expected %q", value, FindInValue(value), secret)
		}
		public := "https://" + generateText("abc019-.") + ":8080/" + generateText("abc019/_")
		assert.Equal(t, public, FindInValue(public), nil)
	}
}

func TestIsInScript_Examples(t *testing.T) {
	for script, expected := range map[string]bool{
		"export SERVICE_API_KEY=hunter2":                   true,
		"# export AWS_ACCESS_KEY_ID='hunter2'":             true,
		"set -gx DB_PASS hunter2":                          true,
		"export DB=postgres://u:hunter2@db":                true,
		`export DB="postgres://u:$PW@db"`:                  false,
		`export GH_TOKEN="$(gh auth token)"; KEYTIMEOUT=1`: false,
		"export SSH_KEY=~/.ssh/id\nbindkey -e":             false,
	} {
		assert.Equal(t, script, IsInScript(script), expected)
	}
}
