package feedback

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"spindle/internal/httpclient"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const uploadTimeout = 2 * time.Minute

// uploader holds the plugin's settings in config.yaml.
type uploader struct {
	URL string `json:"upload_url"`
}

func (u *uploader) configure(p *sdk.Plugin) error {
	if err := p.Settings(u); err != nil || u.URL == "" {
		return err
	}
	if httpclient.ParseURL(u.URL) == nil {
		return fmt.Errorf("config.yaml: plugins.%s.settings.upload_url must be an http or https address", p.Env().Name)
	}
	return nil
}

func (u *uploader) uploadReport(
	ctx context.Context, call *sdk.Call, params protocol.FeedbackUploadParams,
) (response protocol.FeedbackUploadResponse, err error) {
	if err := checkUploadAllowed(ctx, call.Plugin); err != nil {
		return response, err
	}
	if u.URL == "" {
		return response, protocol.InvalidRequest("noUploadUrl",
			"feedback has no upload URL: set plugins.%s.settings.upload_url in config.yaml, or use feedback/save", call.Plugin.Env().Name)
	}
	result, err := buildReport(ctx, call, params)
	if err == nil {
		err = u.postArchive(ctx, result.archive)
	}
	if err != nil {
		return response, wrapError("upload", err)
	}
	return protocol.FeedbackUploadResponse{ThreadID: result.threadID, PromptHash: result.promptHash}, nil
}

// checkUploadAllowed returns an error if uploads are disabled, or if the config, which might disable them, cannot be read.
func checkUploadAllowed(ctx context.Context, p *sdk.Plugin) error {
	config, err := sdk.Invoke(ctx, p, services.ConfigResolve, services.ConfigScope{})
	if err != nil {
		return err
	}
	required, err := sdk.Invoke(ctx, p, protocol.ConfigRequirementsRead, protocol.Empty{})
	if err != nil {
		return err
	}
	var userConfig struct {
		Feedback protocol.FeedbackRequirements `json:"feedback"`
	}
	if err := protocol.Unmarshal(config.Effective, &userConfig); err != nil {
		return fmt.Errorf("config.toml: feedback.enabled must be true or false: %w", err)
	}
	for _, enabled := range []*bool{userConfig.Feedback.Enabled, protocol.Deref(protocol.Deref(required.Requirements).Feedback).Enabled} {
		if enabled != nil && !*enabled {
			return protocol.InvalidRequest("feedbackDisabled", "sending feedback is disabled by configuration")
		}
	}
	return nil
}

func (u *uploader) postArchive(ctx context.Context, archive []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, u.URL, bytes.NewReader(archive))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/zip")
	client := http.Client{
		Timeout: uploadTimeout,
		// A redirect would send the report to a URL that the operator did not configure.
		CheckRedirect: httpclient.FollowNoRedirects,
	}
	response, err := client.Do(request)
	if err != nil {
		return errors.Unwrap(err) // the *url.Error includes the URL, which may contain a token
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the server responded with status %s", response.Status)
	}
	return nil
}
