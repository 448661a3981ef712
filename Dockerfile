# The full image has the C compiler that faust-streaming needs on ARM.
FROM python:3.13-trixie AS build
WORKDIR /src
# This lock file has the extras too: msk, parquet and postgres.
COPY requirements-image.lock ./
RUN python -m venv --without-pip /opt/standpipe
RUN python -m pip --python /opt/standpipe install --no-cache-dir --no-deps -r requirements-image.lock
# The compiled core. Rust stays behind in this stage.
COPY --from=rust:1.95-slim-trixie /usr/local/rustup /usr/local/rustup
COPY --from=rust:1.95-slim-trixie /usr/local/cargo /usr/local/cargo
ENV RUSTUP_HOME=/usr/local/rustup CARGO_HOME=/usr/local/cargo PATH=/usr/local/cargo/bin:$PATH
COPY native native
RUN python -m pip --python /opt/standpipe install --no-cache-dir --no-deps ./native
COPY pyproject.toml README.md LICENSE topics.yaml ./
COPY streams streams
RUN python -m pip --python /opt/standpipe install --no-cache-dir --no-deps .

FROM python:3.13-slim-trixie
RUN useradd --uid 10001 --user-group --no-create-home standpipe \
    && install -d -o standpipe -g standpipe /data
COPY --from=build /opt/standpipe /opt/standpipe
# The thresholds keep glibc from returning every batch's buffers to the kernel.
# With no cache, `standpipe run` downloads neither Java nor Kafka, and asks for --broker. Set
# XDG_CACHE_HOME to a folder of a volume to have it fetch both and run a broker of its own.
ENV PATH=/opt/standpipe/bin:$PATH \
    MALLOC_MMAP_THRESHOLD_=16777216 \
    MALLOC_TRIM_THRESHOLD_=33554432 \
    PYTHONUNBUFFERED=1 \
    STANDPIPE_DATA_DIR=/data \
    XDG_CACHE_HOME=/dev/null
USER 10001:10001
EXPOSE 2480 2481 2482
ENTRYPOINT ["standpipe"]
CMD ["--help"]
