package auth

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"spindle/sdk/protocol"
)

// Device is a sign-in that the user completes on another machine.
type Device struct {
	ID       string       `json:"device_auth_id"`
	UserCode string       `json:"user_code"`
	Interval protocol.Raw `json:"interval"` // seconds, as a number or a string

	issuer Issuer
}

// StartDevice requests a code for the user to enter.
func (i Issuer) StartDevice(ctx context.Context) (*Device, error) {
	device := &Device{issuer: i}
	err := i.postJSON(ctx, "/api/accounts/deviceauth/usercode", map[string]string{"client_id": i.ClientID}, device)
	switch {
	case HasStatus(err, http.StatusNotFound):
		return nil, errors.New("device code login is not enabled for this issuer")
	case err != nil:
		return nil, fmt.Errorf("device code request failed: %w", err)
	case device.ID == "" || device.UserCode == "":
		return nil, errors.New("device code request failed: the issuer sent no code")
	}
	return device, nil
}

// URL returns the page on which the user enters the code.
func (d *Device) URL() string { return d.issuer.getEndpointURL("/codex/device") }

// Wait polls until the user has responded or ctx is cancelled.
func (d *Device) Wait(ctx context.Context) (*Credentials, error) {
	intervalSeconds, err := strconv.Atoi(strings.Trim(string(d.Interval), `" `))
	if err != nil {
		intervalSeconds = 5
	}
	for {
		var grant struct {
			Code     string `json:"authorization_code"`
			Verifier string `json:"code_verifier"`
		}
		err := d.issuer.postJSON(
			ctx,
			"/api/accounts/deviceauth/token",
			map[string]string{"device_auth_id": d.ID, "user_code": d.UserCode},
			&grant,
		)
		if err == nil {
			return d.issuer.Exchange(ctx, d.issuer.getEndpointURL("/deviceauth/callback"), grant.Code, grant.Verifier)
		}
		if isPending := HasStatus(err, http.StatusForbidden, http.StatusNotFound, http.StatusTooManyRequests); !isPending {
			return nil, fmt.Errorf("device code login failed: %w", err)
		}
		select {
		case <-time.After(max(time.Duration(intervalSeconds)*time.Second, 100*time.Millisecond)):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}
