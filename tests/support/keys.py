"""Keys with their addresses, straight from a device."""


async def new_key(device, label, taken=()):
    return await device.examine(await device.create_key(label, taken))


async def adopted_key(device, selector):
    return await device.examine(await device.find_key(selector))
