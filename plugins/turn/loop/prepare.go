package loop

import (
	"context"
	"fmt"
	"reflect"
	"sync"

	"spindle/internal/panics"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// LoadConfig puts the thread's config in the turn's snapshot. Only the first call
// loads it, so the config is constant during a turn. Any goroutine may call it.
func (r *Runner) LoadConfig(ctx context.Context) error {
	r.configOnce.Do(func() {
		r.configErr = panics.Catch(func() error { return r.refreshCachedConfig(ctx) })
		if r.configErr == nil {
			r.Config.Update(func(next *turnconfig.Snapshot) { next.Config = r.Thread.config })
		}
	})
	return r.configErr
}

func (r *Runner) refreshCachedConfig(ctx context.Context) error {
	state, cache := r.Config.Load().Thread, r.Thread
	scope := services.ConfigScope{Cwd: state.Settings.Cwd, Overrides: state.Overrides}
	version := r.GetConfigVersion()
	if cache.config != nil && cache.configVersion == version && reflect.DeepEqual(cache.config.Scope, scope) {
		return nil
	}
	resolved, err := r.Services.ResolveConfig(ctx, scope)
	if err != nil {
		return err
	}
	config, err := turnconfig.NewConfig(resolved, scope, state.Settings.ModelProvider)
	if err != nil {
		return err
	}
	cache.config = config
	cache.configVersion = version
	return nil
}

// prepareTurn loads the config and then, concurrently, the extensions, the plugin tools and the model access.
func (r *Runner) prepareTurn(ctx context.Context) error {
	if r.isPrepared {
		return nil
	}
	if err := r.LoadConfig(ctx); err != nil {
		return err
	}
	snapshot := r.Config.Load()
	var group sync.WaitGroup
	var extensionsErr, toolsErr error
	group.Go(func() { extensionsErr = panics.Catch(func() error { return r.loadExtensions(ctx, snapshot) }) })
	group.Go(func() { toolsErr = panics.Catch(func() error { return r.Toolset.LoadPluginTools(ctx) }) })
	_, err := r.getAccess(ctx, snapshot.Settings.Model, "")
	group.Wait()
	if err != nil {
		return err
	}
	if extensionsErr != nil && !protocol.HasKind(extensionsErr, protocol.KindPluginNotLoaded) { // a hook may have to guard this turn
		return fmt.Errorf("cannot load skills and hooks: %w", extensionsErr)
	}
	if toolsErr != nil {
		r.emitWarningOnce("The tools of other plugins are unavailable: " + toolsErr.Error())
	}
	if snapshot.Thread.Settings.ApprovalsReviewer != protocol.ApprovalsReviewerUser {
		r.emitWarningOnce(NoReviewerWarning)
	}
	r.isPrepared = true
	return nil
}

func (r *Runner) loadExtensions(ctx context.Context, snapshot *turnconfig.Snapshot) error {
	extensions, err := r.Services.LoadExtensions(ctx, snapshot.ExtensionScope())
	if err != nil {
		return err
	}
	if snapshot.Config.Features["skip_host_skill_discovery"] {
		extensions.Skills, extensions.OnRequest = nil, nil
	}
	r.Config.Update(func(next *turnconfig.Snapshot) { next.Extensions = extensions })
	return nil
}

// getAccess returns the provider, credential and metadata for a model. It uses the cached ones unless rejectedCredential is set.
func (r *Runner) getAccess(ctx context.Context, modelName, rejectedCredential string) (services.Access, error) {
	if rejectedCredential == "" && r.accessModel == modelName {
		return r.access, nil
	}
	snapshot := r.Config.Load()
	access, err := r.Services.GetModelAccess(ctx, services.AccessParams{
		Config: snapshot.Config.Effective, Provider: snapshot.Thread.Settings.ModelProvider, Model: modelName, Rejected: rejectedCredential,
	})
	if err != nil {
		return access, err
	}
	if !access.Model.Known {
		const format = "Model metadata for `%s` not found. " +
			"Its context window is taken to be %d tokens; set model_context_window if it is not."
		r.emitWarningOnce(fmt.Sprintf(format, modelName, access.Model.ContextWindow))
	}
	if access.Model.Warning != "" {
		r.emitWarningOnce(access.Model.Warning)
	}
	r.access = access
	r.accessModel = modelName
	return access, nil
}
