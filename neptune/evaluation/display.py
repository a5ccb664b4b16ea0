from neptune.events.display import plot_event as plot_event
