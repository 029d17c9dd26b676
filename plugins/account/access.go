package account

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"spindle/plugins/account/auth"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// credential is what authenticates requests to a provider. secret is "" for a provider without authentication.
type credential struct {
	secret    string
	isAPIKey  bool // secret is an API key, not a bearer token
	isChatGPT bool
	accountID string
}

func (svc *service) getAccess(ctx context.Context, _ *sdk.Call, params services.AccessParams) (access services.Access, err error) {
	config, modelProvider, err := parseProvider(params)
	if err != nil {
		return access, err
	}
	providerCredential, err := svc.getCredential(ctx, config, modelProvider, params.Rejected)
	if err != nil {
		return access, err
	}
	info, err := svc.describeModel(ctx, config, modelProvider, providerCredential, params.Model)
	return services.Access{
		Provider: modelProvider.newEndpoint(config, providerCredential), Model: info,
		Credential: auth.Fingerprint(providerCredential.secret),
	}, err
}

func parseProvider(params services.AccessParams) (*settings, *provider, error) {
	s, err := parseSettings(params.Config)
	if err != nil {
		return nil, nil, err
	}
	p, err := s.resolveProvider(params.Provider)
	return s, p, err
}

// getCredential returns the provider's credential. It fails if that is a static secret with rejectedFingerprint.
func (svc *service) getCredential(
	ctx context.Context, s *settings, p *provider, rejectedFingerprint string,
) (providerCredential credential, err error) {
	if err := p.validate(); err != nil {
		return providerCredential, err
	}
	switch {
	case p.EnvKey != "":
		providerCredential = credential{secret: strings.TrimSpace(os.Getenv(p.EnvKey)), isAPIKey: true}
		if providerCredential.secret == "" {
			return providerCredential, protocol.InvalidRequest(services.KindNoCredentials, "%s", strings.TrimSpace(
				"Missing environment variable: `"+p.EnvKey+"`. Set it to your key for "+p.Name+" before Spindle starts. "+p.EnvKeyHelp))
		}
	case p.BearerToken != "":
		providerCredential.secret = p.BearerToken
	case p.Command != nil:
		providerCredential.secret, err = svc.getCommandToken(ctx, p.Command, rejectedFingerprint)
		return providerCredential, err
	case p.usesLogin():
		return svc.getLoginCredential(ctx, s, rejectedFingerprint)
	}
	if auth.Fingerprint(providerCredential.secret) == rejectedFingerprint {
		return providerCredential, protocol.InvalidRequest(services.KindCannotRefresh,
			"%s rejected the request's credentials; check `env_key` in [model_providers.%s] and the key that it names", p.Name, p.id)
	}
	return providerCredential, nil
}

func (svc *service) getLoginCredential(ctx context.Context, s *settings, rejectedFingerprint string) (credential, error) {
	current, err := svc.store.read(s)
	switch {
	case err != nil:
	case current == nil:
	case auth.Fingerprint(current.Secret()) == rejectedFingerprint:
		current, err = svc.refresh(ctx, s, current)
	case current.Mode == protocol.AuthModeChatgpt && current.Tokens.ExpiresWithin(expiryMargin):
		refreshed, refreshErr := svc.refresh(ctx, s, current)
		if refreshErr == nil { // on an error, send the current token, which may still be valid
			current = refreshed
		}
	}
	switch {
	case err != nil:
		return credential{}, err
	case current == nil:
		return credential{}, protocol.InvalidRequest(services.KindNoCredentials,
			"No API key or model provider is set. Sign in from your editor, or put {\"OPENAI_API_KEY\":\"YOUR KEY\"} in %s. "+
				"For another provider, set `model` and `model_provider` "+
				"(\"ollama\", \"lmstudio\", or a [model_providers.ID] table with `base_url` and `env_key`) in %s.",
			svc.store.getFile().Path, filepath.Join(svc.plugin.Env().Home, "config.toml"))
	case current.Mode == protocol.AuthModeApikey:
		return credential{secret: current.Secret(), isAPIKey: true}, nil
	}
	return credential{secret: current.Secret(), isChatGPT: true, accountID: getIdentity(current).AccountID}, nil
}
