package extension

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	"spindle/sdk"
	"spindle/sdk/paging"
	"spindle/sdk/protocol"
)

// loadThreadApps returns the apps that the enabled bundles declare. None is accessible, because an app's tools are hosted
// remotely and require a ChatGPT login.
func (svc *service) loadThreadApps(ctx context.Context, threadID *string) ([]protocol.AppInfo, error) {
	s, err := svc.resolveThreadScope(ctx, threadID)
	if err != nil {
		return nil, err
	}
	return svc.loadApps(s)
}

func (svc *service) loadApps(s *scope) (apps []protocol.AppInfo, err error) {
	if !isFeatureEnabled(s, featureApps) {
		return nil, nil
	}
	var settings map[string]struct {
		Enabled *bool `json:"enabled"`
	}
	if err := decodeSetting(s.Config.Effective, &settings, "apps"); err != nil {
		return nil, err
	}
	active, err := svc.loadActiveBundles(s)
	for _, b := range active.bundles {
		for _, declared := range b.Apps {
			index := findAppIndex(apps, declared.ID)
			if index < 0 {
				index = len(apps)
				apps = append(apps, protocol.AppInfo{
					ID: declared.ID, Name: declared.Name, Description: declared.Description, InstallURL: declared.InstallURL,
					IsEnabled: *cmp.Or(settings[declared.ID].Enabled, settings["_default"].Enabled, new(true)),
				})
			}
			displayName := protocol.Deref(protocol.Deref(b.Interface).DisplayName)
			apps[index].PluginDisplayNames = append(apps[index].PluginDisplayNames, cmp.Or(displayName, b.ID.Name))
		}
	}
	return apps, err
}

// prepareAppsNotification records the current apps. The returned function notifies clients if the apps have since changed.
func (svc *service) prepareAppsNotification(s *scope) func() {
	previousApps, _ := svc.loadApps(s) // app/list reports the error
	return func() {
		svc.appsNotificationMu.Lock() // ensures that the last notification has the newest list
		defer svc.appsNotificationMu.Unlock()
		currentApps, err := svc.loadThreadApps(svc.Context(), nil)
		if err == nil && !reflect.DeepEqual(previousApps, currentApps) {
			sdk.Notify(svc.Plugin, sdk.ToAll, protocol.AppListUpdatedEvent, protocol.AppListUpdatedNotification{Data: currentApps})
		}
	}
}

func findAppIndex(apps []protocol.AppInfo, id string) int {
	return slices.IndexFunc(apps, func(app protocol.AppInfo) bool { return app.ID == id })
}

func (svc *service) listApps(
	ctx context.Context, _ *sdk.Call, params protocol.AppsListParams,
) (response protocol.AppsListResponse, err error) {
	apps, err := svc.loadThreadApps(ctx, params.ThreadID)
	if err == nil {
		response.Data, response.NextCursor, err = paging.Page(apps, params.Cursor, params.Limit, "apps")
	}
	return response, err
}

func (svc *service) listInstalledApps(
	ctx context.Context, _ *sdk.Call, params protocol.AppsInstalledParams,
) (response protocol.AppsInstalledResponse, err error) {
	apps, err := svc.loadThreadApps(ctx, params.ThreadID)
	for _, app := range apps {
		response.Apps = append(response.Apps, protocol.InstalledApp{ID: app.ID, RuntimeName: &app.Name, Enabled: app.IsEnabled})
	}
	return response, err
}

func (svc *service) readApps(
	ctx context.Context, _ *sdk.Call, params protocol.AppsReadParams,
) (response protocol.AppsReadResponse, err error) {
	apps, err := svc.loadThreadApps(ctx, params.ThreadID)
	seen := map[string]bool{}
	for _, id := range params.AppIDs {
		index := findAppIndex(apps, id)
		switch {
		case seen[id]:
		case index < 0:
			response.MissingAppIDs = append(response.MissingAppIDs, id)
		default:
			app := apps[index]
			response.Apps = append(response.Apps, protocol.ConnectorMetadata{
				ID: id, Name: app.Name, Description: app.Description, InstallURL: app.InstallURL,
				PluginDisplayNames: app.PluginDisplayNames,
			})
		}
		seen[id] = true
	}
	return response, err
}
