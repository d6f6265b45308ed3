from runtape_sdk.capture.integrations import Integration

INTEGRATION = Integration(name="langchain", seams=[])
