REGISTRY_USER ?=
TAG ?= $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
IMG ?= $(if $(REGISTRY_USER),$(REGISTRY_USER)/)k8s-rightsizer:$(TAG)
ENGINE ?= $(if $(shell command -v docker),docker,podman)
ENV ?= local
FILE ?= fixtures/recommendations.xlsx
RELEASE ?= k8s-rightsizer
NAMESPACE ?= k8s-rightsizer
SEEDS ?= 100
ORDERINGS ?= 300000
CARGO = scripts/with-rust cargo
LINTERS = scripts/conda-env linters shellcheck=0.11.0 actionlint=1.7.12
export ENGINE

# Each of these variables, when set, overrides the chart's setting.
setting = $(if $($(1)),--set settings.$(2)=$($(1)))
SETTINGS = $(strip \
	$(call setting,DRY_RUN,dryRun) \
	$(call setting,WORKERS,workers) \
	$(call setting,RESIZE_STRATEGY,resizeStrategy) \
	$(call setting,USE_LIMITS,useLimits) \
	$(call setting,RESIZE_ON_RECREATE,resizeOnRecreate) \
	$(call setting,POST_ROLLOUT_CHECK,postRolloutCheck) \
	$(call setting,POST_ROLLOUT_CHECK_SEC,postRolloutCheckSec) \
	$(call setting,NODE_COMPATIBILITY_CHECK_WINDOW,nodeCompatibilityCheckWindow) \
	$(call setting,LOG_LEVEL,logLevel))
IMG_TAG = $(word 2,$(subst :, ,$(notdir $(IMG))))

.PHONY: help build demo test lint chaos fuzz bench image-build image-push deploy undeploy

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-12s %s\n", $$1, $$2}' Makefile

build: ## Build the release binary
	$(CARGO) build --release --locked

demo: ## Apply a sample workbook to a throwaway cluster
	@scripts/demo

test: ## Run every test that can run here, on a throwaway cluster or on RIGHTSIZER_TEST_KUBECONFIG
	@scripts/test $(ONLY)

lint: ## Check formatting, Rust, scripts and the workflow
	$(CARGO) fmt --check
	$(CARGO) clippy --locked --all-targets -- -D warnings
	linters=$$($(LINTERS)) && PATH=$$linters:$$PATH && actionlint && \
		git ls-files -z | xargs -0 grep -lI '^#!/usr/bin/env bash' | xargs shellcheck

chaos: ## Run ORDERINGS simulated orderings, and SEEDS rounds of the chaos test
	SIMULATION_SEEDS=$(ORDERINGS) $(CARGO) test --locked --lib -- --nocapture every_ordering
	CHAOS_SEEDS=$(SEEDS) tests/lab/with-cluster $(CARGO) test --locked --test rightsizer -- --include-ignored --nocapture chaos

fuzz: ## Run the parsers' property tests on a million cases each
	FUZZ_CASES=1000000 $(CARGO) test --locked --lib panics

bench: ## Measure against kubectl; ONLY=NAME picks one group
	$(CARGO) build --release --locked --bins --examples
	benches/run $(ONLY)

image-build: ## Build the image IMG
	$(ENGINE) build -t $(IMG) .

image-push: image-build ## Build and push IMG
	$(ENGINE) push $(IMG)

deploy: ## Run FILE as a Job: ENV=local loads the image into a local cluster, ENV=dev pushes it
	@test -f helm/values-$(ENV).yaml || { echo "ENV must be local or dev" >&2; exit 2; }
	@test -n "$(IMG_TAG)" || { echo "IMG must end in a tag" >&2; exit 2; }
ifeq ($(ENV),local)
	scripts/local-image $(IMG) $(BINARY)
else
	@test -n "$(findstring /,$(IMG))" || { echo "ENV=$(ENV) pushes the image, so set REGISTRY_USER or IMG" >&2; exit 2; }
	$(MAKE) image-push
endif
	helm upgrade --install $(RELEASE) helm --namespace $(NAMESPACE) --create-namespace -f helm/values-$(ENV).yaml \
		--set-string image.repository=$(patsubst %:$(IMG_TAG),%,$(IMG)),image.tag=$(IMG_TAG) --set-file recommendations.file=$(FILE) $(SETTINGS)

undeploy: ## Remove the release; its results stay
	helm uninstall $(RELEASE) --namespace $(NAMESPACE) --ignore-not-found
