FROM python:3.14-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/slotcast && /opt/slotcast/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.14-slim
RUN useradd --system --uid 10001 slotcast && install -d -o slotcast /var/lib/slotcast
COPY --from=build /opt/slotcast /opt/slotcast
# Listening beyond loopback needs SLOTCAST_API_KEY (or SLOTCAST_NO_AUTH=true).
ENV PATH=/opt/slotcast/bin:$PATH SLOTCAST_HOST=0.0.0.0 SLOTCAST_STATE_DIR=/var/lib/slotcast
USER 10001
VOLUME /var/lib/slotcast
EXPOSE 8000
# The check follows SLOTCAST_HOST, SLOTCAST_PORT and SLOTCAST_TLS_CERT, so set those as variables.
HEALTHCHECK --interval=5s --timeout=3s CMD ["python", "-m", "service.health_check"]
ENTRYPOINT ["slotcast"]
CMD ["serve"]
