# The workspace's own base, so that there is no second image to pull.
FROM node:22-slim

RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates squid \
 && rm -rf /var/lib/apt/lists/*

COPY start /usr/local/bin/start-gateway
COPY certificates /opt/gateway/certificates
COPY docs /opt/gateway/docs
COPY model /opt/gateway/model
RUN chmod -R a+rX /opt/gateway
USER 1000:1000
ENTRYPOINT ["start-gateway"]
