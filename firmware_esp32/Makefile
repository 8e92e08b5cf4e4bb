# Builds of the portable core for machines other than an ESP32. PlatformIO builds for the boards.

VENV_PYTHON ?= ../.venv/bin/python
RV32 ?= riscv64-unknown-elf-
FUZZ_SECONDS ?= 600

ENGINE := core/status.c $(wildcard core/int8/*.c)
CORE := $(sort $(ENGINE) $(wildcard core/*.c))
# From raw values to a decision: all of the core that needs no platform.
ON_A_PLATFORM := $(addprefix core/,api.c console.c counts.c device.c discovery.c mqtt.c settings.c \
	signature.c slot.c updater.c)
STAGES := $(filter-out $(ON_A_PLATFORM),$(CORE))
HEADERS := $(wildcard core/*.h core/int8/*.h host/*.h include/*.h runner/*.h test/*.h)

COMMON := -std=gnu11 -I. -ffp-contract=off \
	-Wall -Wextra -Wshadow -Wconversion -Wdouble-promotion -Werror
SANITIZE := -O1 -g -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
LIBRARIES := -lmbedtls -lmbedx509 -lmbedcrypto -lm -pthread

# The ESP32-C3's instruction set. Debian has no rv32imc libraries, so rv32im's are linked.
RV32_COMMON := -mabi=ilp32 --specs=picolibc.specs
RV32_COMPILE := $(RV32_COMMON) -march=rv32imc -misa-spec=2.2 -O2
# This picolibc has no threads, and so no locks for a stream.
build/rv32/core/console.o: RV32_COMPILE += '-Dflockfile(f)=(void)(f)' '-Dfunlockfile(f)=(void)(f)'
RV32_LINK := $(RV32_COMMON) -march=rv32im --oslib=semihost --crt0=semihost \
	-Wl,--defsym=__flash=0x80000000,--defsym=__flash_size=0x200000 \
	-Wl,--defsym=__ram=0x80200000,--defsym=__ram_size=0x2000000,--defsym=__stack_size=0x10000

objects = $(patsubst %.c,build/$(1)/%.o,$(2))

.PHONY: all test fuzz clean
.DELETE_ON_ERROR:
.SECONDARY:

all: build/host_device

test:
	cd .. && $(abspath $(VENV_PYTHON)) -m pytest tests/firmware

# One after the other, starting from random models and their bundles.
fuzz: build/fuzz_tflite build/fuzz_bundle
	cd .. && $(abspath $(VENV_PYTHON)) -m tests.firmware.fuzz_seeds $(CURDIR)/build/corpus
	cd build && ./fuzz_tflite -max_total_time=$(FUZZ_SECONDS) -max_len=16384 corpus/tflite
	cd build && ./fuzz_bundle -max_total_time=$(FUZZ_SECONDS) -max_len=16384 corpus/bundle

clean:
	rm -rf build

build/plain/%.o: %.c $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(COMMON) -O2 -c $< -o $@

build/sanitized/%.o: %.c $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(COMMON) $(SANITIZE) -c $< -o $@

build/fuzz/%.o: %.c $(HEADERS)
	@mkdir -p $(@D)
	clang $(COMMON) $(SANITIZE) -fsanitize=fuzzer-no-link -c $< -o $@

build/rv32/%.o: %.c $(HEADERS)
	@mkdir -p $(@D)
	$(RV32)gcc $(COMMON) $(RV32_COMPILE) -c $< -o $@

build/host_device: $(call objects,plain,$(CORE) $(wildcard host/*.c))
	$(CC) $^ $(LIBRARIES) -o $@

build/host_device.sanitized: $(call objects,sanitized,$(CORE) $(wildcard host/*.c))
	$(CC) $(SANITIZE) $^ $(LIBRARIES) -o $@

build/run_model.sanitized: $(call objects,sanitized,$(ENGINE) runner/run_model.c)
	$(CC) $(SANITIZE) $^ -lm -o $@

build/run_model.rv32: $(call objects,rv32,$(ENGINE) runner/run_model.c)
	$(RV32)gcc $(RV32_LINK) $^ -lm -o $@

build/run_bundle.rv32: $(call objects,rv32,$(STAGES) runner/run_bundle.c)
	$(RV32)gcc $(RV32_LINK) $^ -lm -o $@

ANSWER_LINES := $(STAGES) test/answer_lines.c

build/answer_lines.sanitized: $(call objects,sanitized,$(ANSWER_LINES))
	$(CC) $(SANITIZE) $^ -lm -o $@

build/answer_lines.rv32: $(call objects,rv32,$(ANSWER_LINES))
	$(RV32)gcc $(RV32_LINK) $^ -lm -o $@

# Without signature.c, whose size is Mbed TLS's.
build/sizes.rv32: $(call objects,rv32,$(filter-out core/signature.c,$(CORE)))
	$(RV32)size $^ > $@

build/baseline_cuts build/power_cuts build/reports build/scripted: build/%: \
		$(call objects,sanitized,test/%.c test/rig.c host/environment.c $(CORE))
	$(CC) $(SANITIZE) $^ $(LIBRARIES) -o $@

build/fuzz_tflite build/fuzz_bundle: build/%: $(call objects,fuzz,test/%.c $(CORE))
	clang $(SANITIZE) -fsanitize=fuzzer $^ $(LIBRARIES) -o $@
