package account

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"spindle/internal/subprocess"
	"spindle/plugins/account/auth"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// tokenCommand is [model_providers.ID.auth]: a program that prints a bearer token.
type tokenCommand struct {
	Command    string   `json:"command"`
	Args       []string `json:"args"`
	Cwd        string   `json:"cwd"`
	TimeoutMs  int64    `json:"timeout_ms"`
	LifetimeMs *int64   `json:"refresh_interval_ms"` // 0: valid until the provider rejects it
}

type commandToken struct {
	secret    string
	fetchedAt time.Time
}

func (svc *service) getCommandToken(ctx context.Context, command *tokenCommand, rejectedFingerprint string) (string, error) {
	key := fmt.Sprintf("%q", append([]string{command.Cwd, command.Command}, command.Args...))
	lifetime := time.Duration(*cmp.Or(command.LifetimeMs, new(int64(300_000)))) * time.Millisecond
	getCached := func() (string, bool) {
		stored, _ := svc.commandTokens.Load(key)
		token, ok := stored.(commandToken)
		isFresh := lifetime == 0 || time.Since(token.fetchedAt) < lifetime
		return token.secret, ok && auth.Fingerprint(token.secret) != rejectedFingerprint && isFresh
	}
	if secret, ok := getCached(); ok {
		return secret, nil
	}
	return svc.runDeduplicated(ctx, key, func(ctx context.Context) (string, error) {
		if secret, ok := getCached(); ok {
			return secret, nil
		}
		secret, err := command.run(ctx, svc.plugin.Env().Home)
		if err != nil {
			return "", protocol.Internal(services.KindRefreshFailed, "the provider's auth command `%s` failed: %v", command.Command, err)
		}
		svc.commandTokens.Store(key, commandToken{secret, time.Now()})
		return secret, nil
	})
}

// run resolves Cwd against home, so that a project cannot supply a relative command.
func (c *tokenCommand) run(ctx context.Context, home string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(cmp.Or(c.TimeoutMs, 5000))*time.Millisecond)
	defer cancel()
	cmd := exec.CommandContext(ctx, c.Command, c.Args...)
	cmd.Dir, cmd.WaitDelay = c.Cwd, time.Second
	if !filepath.IsAbs(c.Cwd) {
		cmd.Dir = filepath.Join(home, c.Cwd)
	}
	output, err := subprocess.Output(cmd)
	secret := strings.TrimSpace(string(output))
	if err == nil && secret == "" {
		err = errors.New("it printed no token")
	}
	return secret, cmp.Or(ctx.Err(), err)
}
