package config

import (
	"errors"
	"sync"

	"spindle/plugins/config/layers"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// The limits of the view cache, which is cleared when it is full.
const (
	maxViews    = 32
	maxKeyBytes = 256 << 10
)

// view is a Stack with its JSON responses, each encoded once on first use.
type view struct {
	*layers.Stack
	getEffectiveJSON, getResolvedJSON, getReadJSON, getReadWithLayersJSON func() (protocol.Raw, error)
}

// loadView returns the view of scope. It reuses the cached view if none of its files has changed.
func (svc *service) loadView(scope services.ConfigScope) (*view, error) {
	if scope.Cwd != "" {
		scope.Cwd = svc.resolvePath(scope.Cwd)
	}
	key := scope.Cwd
	if len(scope.Overrides) > 0 {
		overrides, err := protocol.Marshal(scope.Overrides)
		if err != nil {
			return nil, err
		}
		key += "\x00" + string(overrides)
	}

	svc.mu.Lock()
	sources, views, cached := svc.sources, svc.views, svc.views[key]
	svc.mu.Unlock()
	if cached != nil && cached.IsCurrent() {
		return cached, nil
	}
	stack, err := layers.Load(sources, scope)
	if err != nil {
		return nil, err
	}
	dropDeniedInstructions(stack, scope.Cwd)
	v := &view{Stack: stack}
	v.getEffectiveJSON = sync.OnceValues(func() (protocol.Raw, error) { return protocol.Marshal(stack.BuildEffective()) })
	v.getResolvedJSON = sync.OnceValues(v.encodeResolved)
	v.getReadJSON = sync.OnceValues(func() (protocol.Raw, error) { return v.encodeRead(false) })
	v.getReadWithLayersJSON = sync.OnceValues(func() (protocol.Raw, error) { return v.encodeRead(true) })

	svc.mu.Lock()
	defer svc.mu.Unlock()
	if len(views) >= maxViews {
		clear(views)
	}
	if len(key) <= maxKeyBytes {
		views[key] = v // not svc.views, which setFeatureOverrides may have replaced during the load
	}
	return v, nil
}

// loadUsableView is [service.loadView] for callers that act on the settings. It also fails if the stack's BlockingErr is set.
func (svc *service) loadUsableView(scope services.ConfigScope) (*view, error) {
	v, err := svc.loadView(scope)
	if err == nil {
		err = v.BlockingErr
	}
	if err != nil {
		return nil, wrapLoadError(err)
	}
	return v, nil
}

const loadErrorPrefix = "failed to load configuration: "

// wrapLoadError converts err to a protocol error, unless it already is one.
func wrapLoadError(err error) error {
	if _, isProtocolError := errors.AsType[*protocol.Error](err); isProtocolError {
		return err
	}
	return protocol.InvalidRequest(services.KindInvalidConfig, loadErrorPrefix+"%v", err)
}

func wrapReadError(err error) error {
	return protocol.Internal(services.KindInvalidConfig, "failed to read configuration layers: %v", err)
}

func (svc *service) resolvePath(path string) string { return layers.ResolvePath(path, svc.sources.Cwd) }

func (v *view) usesMcp() bool {
	isAnyEnabled := func(tables map[string]layers.Switchable) bool {
		for _, table := range tables {
			if table.Enabled == nil || *table.Enabled {
				return true
			}
		}
		return false
	}
	return isAnyEnabled(v.Settings.McpServers) || v.Features["plugins"] && isAnyEnabled(v.Settings.Bundles)
}
