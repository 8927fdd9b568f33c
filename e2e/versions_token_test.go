//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/suite"
)

// The trials of the APIs of delegation tokens.

// newToken creates a token on conn, and waits until the broker lists it.
func newToken(t *testing.T, x trial, conn *kafka.Conn, version int16) *kmsg.CreateDelegationTokenResponse {
	t.Helper()
	token := kafka.Do[*kmsg.CreateDelegationTokenResponse](conn, &kmsg.CreateDelegationTokenRequest{
		Version: version, MaxLifetimeMillis: (10 * time.Hour).Milliseconds(),
		Renewers: []kmsg.CreateDelegationTokenRequestRenewer{{PrincipalType: "User", PrincipalName: kafka.Guest}},
	})
	kafka.MustSucceed(t, "create a token", token.ErrorCode)
	awaitTokenExpiry(t, x.direct, token.TokenID, token.ExpiryTimestamp)
	return token
}

// describeToken returns the zero value if the token is not listed.
func describeToken(conn *kafka.Conn, version int16, id string) kmsg.DescribeDelegationTokenResponseTokenDetail {
	for _, token := range kafka.Do[*kmsg.DescribeDelegationTokenResponse](conn, &kmsg.DescribeDelegationTokenRequest{Version: version}).TokenDetails {
		if token.TokenID == id {
			return token
		}
	}
	return kmsg.DescribeDelegationTokenResponseTokenDetail{}
}

func awaitTokenExpiry(t *testing.T, direct *kafka.Conn, id string, want int64) {
	t.Helper()
	suite.WaitFor(t, func() error {
		if got := describeToken(direct, 3, id).ExpiryTimestamp; got != want {
			return fmt.Errorf("token %s expires at %d, want %d", id, got, want)
		}
		return nil
	})
}

func tryCreateToken(t *testing.T, x trial) {
	token := newToken(t, x, x.proxied, x.version)
	wantEqual(t, "owner", token.PrincipalName, kafka.Admin)
	wantEqual(t, "lifetime", token.MaxTimestamp-token.IssueTimestamp, (10 * time.Hour).Milliseconds())
	wantEqual(t, "HMAC", string(token.HMAC), string(describeToken(x.direct, 3, token.TokenID).HMAC))
}

func tryDescribeToken(t *testing.T, x trial) {
	token := newToken(t, x, x.direct, 3)
	got := describeToken(x.proxied, x.version, token.TokenID)
	wantEqual(t, "HMAC", string(got.HMAC), string(token.HMAC))
	wantEqual(t, "renewer", got.Renewers[0].PrincipalName, kafka.Guest)
}

func tryRenewToken(t *testing.T, x trial) {
	token := newToken(t, x, x.direct, 3)
	req := &kmsg.RenewDelegationTokenRequest{Version: x.version, HMAC: token.HMAC, RenewTimeMillis: time.Hour.Milliseconds()}
	renewed := kafka.Do[*kmsg.RenewDelegationTokenResponse](x.proxied, req)
	kafka.MustSucceed(t, "renew", renewed.ErrorCode)
	wantEqual(t, "time left", (time.Duration(renewed.ExpiryTimestamp-token.IssueTimestamp) * time.Millisecond).Round(time.Hour), time.Hour)
	awaitTokenExpiry(t, x.direct, token.TokenID, renewed.ExpiryTimestamp)
}

func tryExpireToken(t *testing.T, x trial) {
	token := newToken(t, x, x.direct, 3)
	req := &kmsg.ExpireDelegationTokenRequest{Version: x.version, HMAC: token.HMAC, ExpiryPeriodMillis: -1}
	kafka.MustSucceed(t, "expire", kafka.Do[*kmsg.ExpireDelegationTokenResponse](x.proxied, req).ErrorCode)
	awaitTokenExpiry(t, x.direct, token.TokenID, 0)
}
