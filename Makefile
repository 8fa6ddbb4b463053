# make            builds all that is installed, into target/release/stage
# make example    also runs examples/train.cpp, or another with NAME=accelerator
# make test       runs every test; test-rust, test-install and test-python are its parts
# make lint       checks the format of all Rust, and runs clippy
# make soak       runs the fuzzers and the random pipelines on all cores, for SEEDS=0..1000000; ONLY=WORD picks among them
# make miri       runs the tests of the C boundary and of tensor storage under Miri, on a nightly toolchain
# make install    copies it to PREFIX, under DESTDIR if that is set
# make dist       packs it into an archive in target/release
#
# PROFILE=dev builds faster and runs slower. PREBUILT=FOLDER takes libirpass.a and irpass from there, with
# libirpass_onnxruntime.so if it has that, and runs no cargo.

PREFIX ?= /usr/local
PROFILE ?= release
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
OBJCOPY ?= objcopy
STRIP ?= strip
NAME = train
SEEDS = 0..1000000
ONLY = tests::fuzz tests::random

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
MAJOR := $(firstword $(subst ., ,$(VERSION)))
OUT := $(CARGO_TARGET_DIR)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
BUILT := $(or $(PREBUILT),$(OUT))
STAGE := $(OUT)/stage
DIST := irpass-$(VERSION)-linux-$(shell uname -m)
SYSTEM_LIBS := -lpthread -ldl -lm

# A path as a target or a prerequisite, where a blank would end it.
blank := $() $()
escaped = $(subst $(blank),\$(blank),$1)
OBJECT := $(call escaped,$(OUT)/irpass.o)
LIBRARY := $(call escaped,$(STAGE)/lib/libirpass.so)
PROVIDER := $(call escaped,$(OUT)/libirpass_onnxruntime.so)

HEADERS := $(wildcard include/*.h include/*.hpp include/irpass/*.hpp)
SOURCES := Cargo.toml Cargo.lock build.rs $(shell find src -type f)
FILL_IN := sed -e 's/@VERSION@/$(VERSION)/g' -e 's/@MAJOR@/$(MAJOR)/g' -e 's/@SYSTEM_LIBS@/$(SYSTEM_LIBS)/g'

# The provider takes only declarations from st-zrt-sys. Its build script would download ONNX Runtime and link it, so cargo is
# given the one thing that the crate needs of that script, and does not run it.
FOR_PROVIDER = --locked --manifest-path provider/Cargo.toml --profile $(PROFILE) --target-dir "$(CARGO_TARGET_DIR)" \
  --config 'target.$(shell $(CARGO) -vV | sed -n 's/^host: //p').onnxruntime.rustc-env.ST_ZRT_ORT_VERSION="none"'

.PHONY: all libraries example test test-rust test-install test-python lint soak miri install uninstall dist
.DELETE_ON_ERROR:

all: $(LIBRARY)

# The command and the libraries as cargo makes them, which is what the Python package bundles.
libraries: $(PROVIDER)

# Both libraries are made of this one object. All but `irpass_*` is local in it, Rust's standard library included, so that
# it cannot clash with another library that is written in Rust.
$(OBJECT): Makefile $(if $(PREBUILT),$(call escaped,$(PREBUILT)/libirpass.a),$(SOURCES))
	$(if $(PREBUILT),mkdir -p "$(OUT)",$(CARGO) build --locked --profile $(PROFILE) --target-dir "$(CARGO_TARGET_DIR)")
	$(LD) -r --force-group-allocation -u irpass_get_api "$(BUILT)/libirpass.a" -o "$@"
	$(OBJCOPY) --wildcard --keep-global-symbol 'irpass_*' --strip-debug -R .llvmbc -R .llvmcmd "$@"

# It needs the libirpass.so that lies beside it, which is thus the one that its host has, with all that is registered there.
$(PROVIDER): $(OBJECT) $(wildcard provider/Cargo.* provider/src/*)
	$(CARGO) rustc $(FOR_PROVIDER) -- -L "native=$$(realpath "$(OUT)")" -l dylib=irpass \
	  -C 'link-arg=-Wl,-z,nodelete,-z,defs,--disable-new-dtags,-rpath,$$ORIGIN'
	touch "$@"

# The link that is made last stands for the whole tree. `nodelete` is for the reason that build.rs gives.
$(LIBRARY): $(OBJECT) $(if $(PREBUILT),,$(PROVIDER)) $(HEADERS) $(wildcard packaging/*)
	rm -rf "$(STAGE)"
	mkdir -p "$(STAGE)/bin" "$(STAGE)/lib/pkgconfig" "$(STAGE)/lib/cmake/irpass" "$(STAGE)/share/doc/irpass"
	cp -R include "$(STAGE)"
	cp LICENSE "$(STAGE)/share/doc/irpass"
	$(STRIP) "$(BUILT)/irpass" -o "$(STAGE)/bin/irpass"
	$(AR) rcs "$(STAGE)/lib/libirpass.a" "$<"
	$(CC) -shared -s "$<" -o "$(STAGE)/lib/libirpass.so.$(VERSION)" -Wl,-soname,libirpass.so.$(MAJOR) \
	  -Wl,--gc-sections,--as-needed,-Bsymbolic,-z,nodelete,-z,defs,-z,noexecstack,-z,relro,-z,now $(LDFLAGS) $(SYSTEM_LIBS)
	ln -s libirpass.so.$(VERSION) "$(STAGE)/lib/libirpass.so.$(MAJOR)"
	[ ! -e "$(BUILT)/libirpass_onnxruntime.so" ] || \
	  $(STRIP) "$(BUILT)/libirpass_onnxruntime.so" -o "$(STAGE)/lib/libirpass_onnxruntime.so"
	$(FILL_IN) packaging/irpass.pc.in > "$(STAGE)/lib/pkgconfig/irpass.pc"
	$(FILL_IN) packaging/irpassConfigVersion.cmake.in > "$(STAGE)/lib/cmake/irpass/irpassConfigVersion.cmake"
	cp packaging/irpassConfig.cmake packaging/irpassTargets.cmake "$(STAGE)/lib/cmake/irpass"
	chmod -R u=rwX,go=rX "$(STAGE)"
	ln -s libirpass.so.$(MAJOR) "$@"

example: all
	$(CXX) -std=c++17 -O2 $(firstword $(wildcard examples/$(NAME)/main.cpp) examples/$(NAME).cpp) \
	  -I "$(STAGE)/include" -L "$(STAGE)/lib" -lirpass \
	  -Wl,-rpath,"$$(realpath "$(STAGE)/lib")" -o "$(OUT)/example-$(NAME)"
	program=$$(realpath "$(OUT)/example-$(NAME)") && cd examples && "$$program"

test: test-rust test-install test-python

test-rust: all
	IRPASS_VALGRIND_LIBRARY="$$(realpath "$(OUT)/libirpass.so")" $(CARGO) test --locked --workspace

test-install: all
	PROFILE=$(PROFILE) tests/install/run

# In a release build, pip asks make for the libraries as it does for a user, and finds them built.
test-python: all
	$(if $(filter release,$(PROFILE)),,IRPASS_LIBRARY="$(STAGE)/lib/libirpass.so") python/check

lint: PROFILE = dev
lint:
	$(CARGO) fmt --all --check
	$(CARGO) fmt --manifest-path provider/Cargo.toml --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) clippy $(FOR_PROVIDER) -- -D warnings

# Each test goes on past a failure, and lists the seeds that failed. Arithmetic that overflows is one.
soak:
	IRPASS_SEEDS=$(SEEDS) $(CARGO) test --locked --profile $(PROFILE) --target-dir "$(CARGO_TARGET_DIR)" -p irpass --lib \
	  --config profile.release.package.irpass.overflow-checks=true -- --test-threads=1 $(ONLY)

miri:
	$(CARGO) +nightly miri test --locked -p irpass --lib -- capi::boundary:: tensor::tests::

# An old file is removed, not overwritten, since a running program may have it mapped.
install: all
	umask 022 && mkdir -p "$(DESTDIR)$(PREFIX)" && cp -RP --remove-destination "$(STAGE)/." "$(DESTDIR)$(PREFIX)"

uninstall:
	cd "$(DESTDIR)$(PREFIX)" && rm -rf bin/irpass include/irpass include/irpass.h include/irpass.hpp lib/libirpass.* \
	  lib/libirpass_onnxruntime.so lib/pkgconfig/irpass.pc lib/cmake/irpass share/doc/irpass

dist: all
	rm -rf "$(OUT)/$(DIST)"
	cp -RP "$(STAGE)" "$(OUT)/$(DIST)"
	cp -R examples docs "$(OUT)/$(DIST)"
	cp packaging/archive-readme.md "$(OUT)/$(DIST)/README.md"
	tar -C "$(OUT)" --owner=0 --group=0 -czf "$(OUT)/$(DIST).tar.gz" $(DIST)
	rm -rf "$(OUT)/$(DIST)"
	@realpath "$(OUT)/$(DIST).tar.gz"
