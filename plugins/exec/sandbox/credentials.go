package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// credentialPaths are hidden from every sandboxed command. See [expandPaths] for the syntax.
const credentialPaths = `
.git-credentials .git-credential-cache .cache/git/credential .config/git/credentials
.gnupg/private-keys-v1.d .gnupg/secring.gpg .gnupg/openpgp-revocs.d
$GNUPGHOME/private-keys-v1.d $GNUPGHOME/secring.gpg $GNUPGHOME/openpgp-revocs.d
.config/gh/hosts.yml $GH_CONFIG_DIR/hosts.yml .config/hub .config/glab-cli $GLAB_CONFIG_DIR/config.yml .subversion/auth

.aws $AWS_SHARED_CREDENTIALS_FILE $AWS_CONFIG_FILE $AWS_WEB_IDENTITY_TOKEN_FILE .s3cfg .boto
.azure $AZURE_CONFIG_DIR .config/gcloud $CLOUDSDK_CONFIG $GOOGLE_APPLICATION_CREDENTIALS .oci .aliyun
.config/doctl .config/hcloud .config/scw .config/linode-cli .config/openstack .config/rclone $RCLONE_CONFIG
.fly/config.yml .config/netlify .local/share/com.vercel.cli .wrangler/config .config/.wrangler/config .cloudflared
.config/configstore/firebase-tools.json .config/stripe .sentryclirc .databrickscfg .snowflake
.kube $KUBECONFIG .docker/config.json $DOCKER_CONFIG/config.json .dockercfg .config/helm/registry .config/helm/repositories.yaml
.config/containers/auth.json $XDG_RUNTIME_DIR/containers/auth.json $REGISTRY_AUTH_FILE
.terraform.d/credentials.tfrc.json .pulumi/credentials.json .vault-token

.pgpass $PGPASSFILE .pg_service.conf $PGSERVICEFILE .my.cnf .mylogin.cnf .pypirc .authinfo .msmtprc .Xauthority $XAUTHORITY

.claude.json .claude/.credentials.json .claude/projects .claude/history.jsonl .claude/shell-snapshots .claude/settings.json
$CLAUDE_CONFIG_DIR/.credentials.json $CLAUDE_CONFIG_DIR/.claude.json $CLAUDE_CONFIG_DIR/projects
.gemini .qwen .copilot .config/github-copilot .cursor/mcp.json .config/cursor .continue .aider.conf.yml
.local/share/opencode/auth.json .local/share/amp/secrets.json .config/goose/secrets.yaml .config/io.datasette.llm/keys.json
.cache/huggingface/token .cache/huggingface/stored_tokens $HF_HOME/token $HF_HOME/stored_tokens $HF_TOKEN_PATH
.huggingface .kaggle .ollama/id_ed25519

.local/share/keyrings .local/share/kwalletd .local/share/python_keyring .password-store $PASSWORD_STORE_DIR .pki
.config/op .config/1Password .config/Bitwarden .config/Bitwarden+CLI .config/sops/age $SOPS_AGE_KEY_FILE Library/Keychains

.mozilla .config/mozilla .librewolf .thunderbird snap/firefox snap/chromium .var/app/org.mozilla.firefox .var/app/com.google.Chrome
.config/google-chrome .config/chromium .config/BraveSoftware .config/microsoft-edge .config/vivaldi .config/opera
.config/Slack .config/discord .config/Signal .config/Code/User/globalStorage/state.vscdb .config/Cursor/User/globalStorage/state.vscdb
Library/Cookies Library/Safari Library/Application+Support/Firefox Library/Application+Support/Google/Chrome
Library/Application+Support/Chromium Library/Application+Support/BraveSoftware Library/Application+Support/Microsoft+Edge
Library/Application+Support/Arc Library/Application+Support/Slack

.bash_history .zsh_history .zhistory .histfile .sh_history .ash_history .zsh_sessions .bash_sessions $HISTFILE $ZDOTDIR/.zsh_history
.local/share/fish/fish_history .local/share/atuin .config/nushell/history.txt
.python_history .node_repl_history .irb_history .psql_history .mysql_history .sqlite_history .rediscli_history .mongodb/mongosh
`

// registryCredentialPaths are hidden only without network, since package managers need them to download.
const registryCredentialPaths = `
.netrc $NETRC .cargo/credentials.toml .cargo/credentials $CARGO_HOME/credentials.toml $CARGO_HOME/credentials
.gem/credentials .local/share/gem/credentials .config/pypoetry/auth.toml .local/share/uv/credentials
.composer/auth.json .config/composer/auth.json .m2/settings-security.xml .sbt/.credentials .ivy2/.credentials
`

// toolConfigPaths have settings and may have credentials. Without network, a command reads a redacted copy.
const toolConfigPaths = `
.npmrc $NPM_CONFIG_USERCONFIG $npm_config_userconfig .yarnrc .yarnrc.yml .config/pnpm/rc .bunfig.toml
.pip/pip.conf .config/pip/pip.conf Library/Application+Support/pip/pip.conf $PIP_CONFIG_FILE .config/uv/uv.toml .condarc
.cargo/config.toml .cargo/config $CARGO_HOME/config.toml .config/go/env .gitconfig .config/git/config $GIT_CONFIG_GLOBAL
.m2/settings.xml .gradle/gradle.properties .nuget/NuGet/NuGet.Config .bundle/config .gemrc .terraformrc .curlrc .wgetrc
`

// ListRemoteCredentials lists the credential paths of another machine, whose variables are unknown: those
// that are always hidden, those that are hidden without network, and the files that [HasCredential] decides.
func ListRemoteCredentials(userHome string) (always, withoutNetwork, toolConfigs []string) {
	expand := func(list string) []string { return expandPaths(list, userHome, func(string) string { return "" }) }
	return expand(".ssh" + credentialPaths), expand(registryCredentialPaths), expand(toolConfigPaths)
}

var (
	credentialList         = newPathList(credentialPaths)
	registryCredentialList = newPathList(registryCredentialPaths)
	toolConfigList         = newPathList(toolConfigPaths)
)

// hideCredentials hides the user's credential files that exist, and monitors the paths of the others.
func (b *builder) hideCredentials() {
	b.hideExisting(credentialList.getCandidates())
	b.hideSSHKeys()
	b.hideDefaultCodexHome()
	b.monitorCredentials(credentialList.getAll()...)
	b.monitorCredentials(filepath.Join(b.userHome, ".ssh"))
	if b.Network {
		return
	}
	b.hideExisting(registryCredentialList.getCandidates())
	b.monitorCredentials(registryCredentialList.getAll()...)
	toolConfigs := toolConfigList.getCandidates()
	for _, path := range slices.Concat(toolConfigs, findGlobalGitPaths().configs) {
		b.redactFile(path)
	}
	for _, path := range toolConfigList.getAll() {
		// A command must be able to read back a config file that it creates.
		if !slices.Contains(toolConfigs, path) && b.Access(path) != Write {
			b.monitorCredentials(path)
		}
	}
}

func (b *builder) monitorCredentials(paths ...string) {
	rawHome := filepath.Clean(os.Getenv("HOME"))
	for _, path := range paths {
		if filepath.IsAbs(path) && !isWithin(rawHome, path) && !isWithin(b.userHome, path) { // a variable may name all of $HOME
			b.MonitoredCredentials = append(append(b.MonitoredCredentials, path...), 0)
		}
	}
}

func (b *builder) hideExisting(paths []string) {
	for _, path := range paths {
		realPath, exists := b.findPath(path)
		// A variable may name /dev/null, or all of $HOME.
		if exists && !isWithin(b.userHome, realPath) {
			b.hidePath(realPath)
		}
	}
}

// hideDefaultCodexHome covers ~/.codex when $CODEX_HOME is elsewhere.
func (b *builder) hideDefaultCodexHome() {
	dir, exists := b.findPath(filepath.Join(b.userHome, ".codex"))
	if exists {
		b.hidePath(dir, ReadableHomeEntries...)
	}
}

// hideSSHKeys hides ~/.ssh, since a key can have any name, except for the files that are known to be public.
func (b *builder) hideSSHKeys() {
	dir, exists := b.findPath(filepath.Join(b.userHome, ".ssh"))
	if !exists {
		return
	}
	names, _ := listNames(dir, maxListedEntries) // what is not listed stays hidden
	var publicNames, linkedKeys []string
	for _, name := range names {
		path := filepath.Join(dir, name)
		switch {
		case isPublicSSHFile(name) || b.isSigningKey(path):
			publicNames = append(publicNames, name)
		case b.readLink(path).isLink():
			linkedKeys = append(linkedKeys, path)
		}
	}
	if b.hidePath(dir, publicNames...) {
		b.hideExisting(linkedKeys)
	}
}

func isPublicSSHFile(name string) bool {
	return strings.HasSuffix(name, ".pub") ||
		slices.Contains([]string{"config", "config.d", "conf.d", "known_hosts", "known_hosts2", "allowed_signers"}, name)
}

// isSigningKey reports whether the policy allows commits, and the user's git config signs them with the key at path.
func (b *builder) isSigningKey(path string) bool {
	for rulePath, access := range b.Rules {
		if access == Write && filepath.Base(rulePath) == ".git" {
			return slices.ContainsFunc(findGlobalGitPaths().signingKeys, func(key string) bool {
				dir, _ := b.findPath(filepath.Dir(key))
				return filepath.Join(dir, filepath.Base(key)) == path
			})
		}
	}
	return false
}
