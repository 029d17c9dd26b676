// Package account is the bundled account plugin: credentials, sign-in, model
// providers and their models.
package account

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/singleflight"

	"spindle/plugins/account/auth"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// options are the plugin's settings in config.yaml.
type options struct {
	auth.Issuer
	CallbackPort int `json:"callback_port"`
}

type service struct {
	plugin  *sdk.Plugin
	options options
	store   store

	// refreshes deduplicates concurrent refreshes of one credential.
	refreshes singleflight.Group

	// listings caches a cachedListing for each base URL, and listingFetches deduplicates the requests for one.
	listings       sync.Map
	listingFetches singleflight.Group

	rateLimits atomic.Pointer[protocol.RateLimitSnapshot]

	// commandTokens caches a commandToken for each provider's token command.
	commandTokens sync.Map

	// loginIDState holds the id of the pending login across a plugin restart.
	loginIDState sdk.HostState[string]

	mu      sync.Mutex
	pending *pendingLogin
}

// New builds the plugin.
func New() *sdk.Plugin {
	p := sdk.NewPlugin("account")
	svc := &service{plugin: p, options: options{CallbackPort: 1455}}
	svc.loginIDState = sdk.NewHostState[string](p, loginIDStateKey)
	svc.store.plugin, svc.store.hostState = p, sdk.NewHostState[*auth.Credentials](p, credentialsStateKey)
	p.OnStart(svc.start)

	sdk.Handle(p, services.AccountAccess, svc.getAccess)
	sdk.Handle(p, services.AccountDefaultModel, svc.getDefaultModel)

	sdk.Handle(p, protocol.AccountRead, svc.readAccount)
	sdk.Handle(p, protocol.GetAuthStatus, svc.readAuthStatus)
	sdk.Handle(p, protocol.AccountLoginStart, svc.startLogin)
	sdk.Handle(p, protocol.AccountLoginCancel, svc.cancelLogin)
	sdk.Handle(p, protocol.AccountLogout, svc.logout)

	sdk.Watch(p, services.RateLimitsReceived, svc.storeRateLimits)
	sdk.Handle(p, protocol.AccountRateLimitsRead, svc.readRateLimits)

	sdk.Handle(p, protocol.ModelProviderProbe, svc.probeProvider)
	sdk.Handle(p, protocol.ModelList, svc.listModels)
	sdk.Handle(p, protocol.ModelProviderList, svc.listProviders)
	sdk.Handle(p, protocol.ModelProviderConfigWrite, svc.writeProvider)
	sdk.Handle(p, protocol.ModelProviderDefaultSet, svc.setDefaultProvider)
	sdk.Handle(p, protocol.ModelProviderCapabilitiesRead, svc.readCapabilities)
	sdk.Handle(p, protocol.AccountGatewayOAuthRead, svc.readGateway)
	svc.registerSignedOutMethods()
	return p
}

func (svc *service) start(context.Context) error {
	if err := svc.plugin.Settings(&svc.options); err != nil {
		return err
	}
	svc.failInterruptedLogin()
	return svc.store.restore()
}
