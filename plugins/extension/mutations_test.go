package extension_test

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func TestMutation_SlowCloneBlocksOnlyLaterMutations(t *testing.T) {
	t.Parallel()
	s, origin := startServer(t, sdktest.Options{}), createTempDir(t)
	newMarketplace(nil).commit(t, origin)
	runGit(t, origin, "update-server-info")
	released := make(chan struct{})
	release := sync.OnceFunc(func() { close(released) })
	remote := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		<-released
		http.FileServer(http.Dir(filepath.Join(origin, ".git"))).ServeHTTP(w, r)
	}))
	defer remote.Close()
	defer release()

	added, err := s.Client.Begin(protocol.MarketplaceAdd.Name,
		protocol.Raw(sdktest.JSON(t, protocol.MarketplaceAddParams{Source: remote.URL})))
	assert.NoError(t, err)
	installed, err := s.Client.Begin(protocol.PluginInstall.Name,
		protocol.Raw(sdktest.JSON(t, newInstallParams(filepath.Join(s.Home, ".tmp/marketplaces/shop")))))
	assert.NoError(t, err)
	sdktest.Call(s, protocol.ConfigRead, protocol.ConfigReadParams{})
	sdktest.Call(s, protocol.SkillsConfigWrite, protocol.SkillsConfigWriteParams{Name: new("other")})
	assert.Equal(t, "during the clone", listEnabledSkills(s), nil, equateEmpty)

	release()
	_, err = added.Wait(t.Context())
	assert.NoError(t, err)
	_, err = installed.Wait(t.Context())
	assert.NoError(t, err)
	assert.Equal(t, "after it", listEnabledSkills(s), []string{"kit:tea"})
}

func TestMutation_PipelinedListSeesLocalInstall(t *testing.T) {
	t.Parallel()
	s, root := startServer(t, sdktest.Options{}), newMarketplace(nil).write(t, createTempDir(t))
	_, err := s.Client.Begin(protocol.PluginInstall.Name, protocol.Raw(sdktest.JSON(t, newInstallParams(root))))
	assert.NoError(t, err)
	assert.Equal(t, "skills", listEnabledSkills(s), []string{"kit:tea"})
}
