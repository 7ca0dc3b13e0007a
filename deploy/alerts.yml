# Prometheus alert rules. They expect the scrape job to be named signerd.
groups:
  - name: signerd
    rules:
      - alert: SignerdDown
        expr: up{job="signerd"} == 0 or absent(up{job="signerd"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A daemon does not answer. See: journalctl -u signerd"
      - alert: SignerdCannotSign
        expr: signerd_trouble{part="signing"} == 1 or signerd_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The store, the clock or the policy in force stops all signing. Run: signerd doctor"
      - alert: SignerdClockJumped
        expr: signerd_clock_fault == 1
        labels: {severity: critical}
        annotations:
          summary: "Nothing is signed. Check the time, then run: signerd clock accept"
      - alert: SignerdDeviceDown
        expr: signerd_device_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Device {{ $labels.device }} does not answer. Run: signerd status"
      - alert: SignerdJobStopped
        expr: signerd_job_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The job \"{{ $labels.part }}\" has stopped, and the daemon may be signing without it. Run: signerd doctor"
      - alert: SignerdJournalShrank
        expr: signerd_journal_entries < max_over_time(signerd_journal_entries[1h])
        labels: {severity: critical}
        annotations:
          summary: "The store has forgotten entries, and perhaps spending. Freeze, and see docs/reference/replicas.md"
      - alert: SignerdFrozen
        expr: signerd_freezes > 0
        labels: {severity: warning}
        annotations:
          summary: "A freeze ({{ $labels.kind }}) is in place, perhaps from the theft alarm. Run: signerd status"
      - alert: SignerdNeedsAttention
        expr: signerd_trouble{part!="signing"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Something is wrong with {{ $labels.part }}. See: journalctl -u signerd"
      - alert: SignerdPayeeRefused
        # A series starts at its first count, which increase() alone would miss.
        expr: >-
          increase(signerd_denials_total{tag=~"payee.(unknown|insecure|not_for_.*)|risk.lookalike|route.unlisted"}[10m]) > 0
          or (signerd_denials_total{tag=~"payee.(unknown|insecure|not_for_.*)|risk.lookalike|route.unlisted"} unless signerd_denials_total offset 10m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} tried to pay for something that is not listed for it ({{ $labels.tag }}). It may be hijacked"
      - alert: SignerdSellerChangedAddress
        expr: >-
          increase(signerd_denials_total{tag="payee.changed"}[10m]) > 0
          or (signerd_denials_total{tag="payee.changed"} unless signerd_denials_total offset 10m)
        labels: {severity: warning}
        annotations:
          summary: "A pinned seller asked {{ $labels.agent }} to pay another address. See if it asks you too: signerd payee check"
      - alert: SignerdPriceRose
        expr: >-
          increase(signerd_price_rises_total[10m]) > 0
          or increase(signerd_denials_total{tag=~"cap.price|risk.price_jump"}[10m]) > 0
          or (signerd_denials_total{tag=~"cap.price|risk.price_jump"} unless signerd_denials_total offset 10m)
          or increase(signerd_holds_total{tag="risk.price_jump"}[10m]) > 0
          or (signerd_holds_total{tag="risk.price_jump"} unless signerd_holds_total offset 10m)
          or increase(signerd_warnings_total{tag="risk.price_jump"}[10m]) > 0
          or (signerd_warnings_total{tag="risk.price_jump"} unless signerd_warnings_total offset 10m)
        labels: {severity: warning}
        annotations:
          summary: "A seller is asking for more than its pinned or usual price. Run: signerd payee check"
      - alert: SignerdAgentThrottled
        expr: rate(signerd_calls_refused_total{status="RESOURCE_EXHAUSTED"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} keeps calling past its throttle"
      - alert: SignerdBudgetLow
        expr: signerd_budget_left < 0.1 * signerd_budget_limit
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Under a tenth is left of the {{ $labels.window }} budget of {{ $labels.scope }}"
      - alert: SignerdWalletLow
        expr: signerd_wallet_days_left < 3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Wallet {{ $labels.wallet }} has under three days of {{ $labels.asset }} left on {{ $labels.network }}"
      - alert: SignerdApprovalsWaiting
        expr: signerd_approvals_waiting > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} waits for a person. Run: signerd approvals"
      - alert: SignerdReconciliationLags
        expr: signerd_reconciliation_lag_seconds > 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Theft on {{ $labels.network }} would go unnoticed. Run: signerd reconcile"
      - alert: SignerdCredentialExpires
        expr: max by (job, agents) (signerd_credential_expiry_timestamp_seconds) - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The newest credential of {{ or $labels.agents \"the guard\" }} has under 30 days left"
      - alert: SignerdAuthorityExpires
        expr: signerd_authority_expiry_timestamp_seconds - time() < 180 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate authority has under 180 days left. Plan: signerd authority replace"
